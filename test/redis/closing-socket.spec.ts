import { expect, it } from '@jest/globals';
import { loadIoredis } from '../../libs/limit/src/redis/connection/ioredis.js';
import { RedisSocket } from '../../libs/limit/src/redis/connection/redis-socket.js';
import { SocketClock } from '../../libs/limit/src/redis/connection/timing.js';
import { startRedis } from '../support/redis.js';

it('a command that meets a closing socket blames the connection, and no option of ioredis', async () => {
  await loadIoredis();
  const redis = await startRedis();
  const clock = new SocketClock();
  const socket = new RedisSocket(
    { host: redis.host, port: redis.port },
    { clock, timeoutMs: 10_000, heartbeat: false },
  );
  try {
    await socket.connect();
    // As when the server has hung up, and the socket has yet to say `close`.
    socket.client.stream.end();
    await expect(socket.send(socket.client.ping())).rejects.toThrow(/: the connection was closed$/);
  } finally {
    socket.end('the test is over');
    clock.stop();
    await redis.stop();
  }
});
