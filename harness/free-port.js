import { randomInt } from 'node:crypto';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { createServer } from 'node:net';

const CLUSTER_BUS_OFFSET = 10_000;

/**
 * A loopback port that stays this process's own, even while the server on it is down.
 *
 * It lies below the range that the system hands out, so no outgoing connection or `listen(0)` takes it, and the
 * UDP port of the same number is held as a lock against this function in other processes.
 */
export async function freePort() {
  for (let attempt = 0; attempt < 100; attempt++) {
    const port = randomInt(10_000, 20_000);
    const lock = createSocket('udp4').unref();
    try {
      await once(lock.bind(port, '127.0.0.1'), 'listening');
      await probe(port);
      await probe(port + CLUSTER_BUS_OFFSET);
      return port;
    } catch (error) {
      lock.close();
      if (error.code !== 'EADDRINUSE') throw error;
    }
  }
  throw new Error('Found no free port between 10000 and 19999.');
}

async function probe(port) {
  const server = createServer().listen(port, '127.0.0.1');
  await once(server, 'listening');
  await once(server.close(), 'close');
}
