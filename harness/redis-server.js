// A real redis-server on loopback, for the tests, the fleet demo, the soak and the benchmarks.
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Redis } from 'ioredis';
import { startChild } from './child.js';
import { eventually } from './eventually.js';
import { freePort } from './free-port.js';
import { serverProgram } from './programs.js';

const host = '127.0.0.1';

/**
 * Starts a server that saves nothing, and resolves once it answers. `args` go on its command line and `config`
 * into its redis.conf. `files`, by name, are written into its working folder.
 */
export async function startRedis({ args = [], port, config = '', files = {} } = {}) {
  const program = serverProgram('redis-server');
  port ??= await freePort();
  const folder = mkdtempSync(join(tmpdir(), 'nestjs-limit-redis-'));
  const settings = `bind ${host}\nport ${port}\ndir "${folder}"\nsave ""\n${config}\n`;
  for (const [name, text] of Object.entries({ ...files, 'redis.conf': settings })) {
    writeFileSync(join(folder, name), text);
  }
  let child;

  const server = {
    host,
    port,
    url: `redis://${host}:${port}`,
    get pid() {
      return child.pid;
    },
    /** Runs one command on a connection of its own, as the default user with no password. */
    async call(...command) {
      const client = new Redis(port, host, { lazyConnect: true, retryStrategy: null, disconnectTimeout: 0 });
      client.on('error', () => {}); // The call rejects as well.
      return client.call(...command).finally(() => client.disconnect());
    },
    /** Suspends the process: its sockets stay open, and nothing answers. */
    freeze: () => void child.kill('SIGSTOP'),
    thaw: () => void child.kill('SIGCONT'),
    /** Ends the process as a crash would. */
    kill: async () => child?.end(),
    /** Kills the process if it runs, and starts an empty one on the same port. */
    async restart() {
      await server.kill();
      child = await startChild(program, [join(folder, 'redis.conf'), ...args.map(String)], {
        leftovers: [folder],
      });
      await untilReady(child, port);
    },
    /** Kills the process and removes its files. */
    async stop() {
      await server.kill();
      rmSync(folder, { recursive: true, force: true });
    },
  };

  try {
    await server.restart();
    return server;
  } catch (error) {
    await server.stop();
    throw error;
  }
}

/** Resolves once the process answers on that port, in Redis's protocol. */
export async function untilReady(child, port) {
  let log = '';
  let closed = false;
  for (const output of [child.stdout, child.stderr])
    output.on('data', (text) => (log = (log + text).slice(-2000)));
  child.on('close', () => (closed = true));
  await eventually(() => closed || ping(port), { interval: 5 });
  if (closed) throw new Error(`${child.spawnfile} did not start:\n${log}`);
}

// Any reply will do, as a server may want a password first.
async function ping(port) {
  const socket = connect(port, host);
  socket.write('*1\r\n$4\r\nPING\r\n');
  await once(socket, 'data', { signal: AbortSignal.timeout(1000) }).finally(() => socket.destroy());
}
