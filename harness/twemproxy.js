// A real twemproxy on loopback, which spreads keys over several Redis servers.
import { rmSync } from 'node:fs';
import { startChild } from './child.js';
import { freePort } from './free-port.js';
import { serverProgram, unprivilegedFolder } from './programs.js';
import { untilReady } from './redis-server.js';

const host = '127.0.0.1';

/** `settings` are those of its pool, such as `{ hash_tag: '{}' }`. */
export async function startTwemproxy(servers, settings = {}) {
  const [port, statsPort] = [await freePort(), await freePort()];
  const lines = [
    `listen: ${host}:${port}`,
    'redis: true',
    ...Object.entries(settings).map(([name, value]) => `${name}: "${value}"`),
    'servers:',
    ...servers.map((server, index) => `  - ${server.host}:${server.port}:1 server-${index}`),
  ].map((line) => `  ${line}\n`);
  const { folder, options } = unprivilegedFolder('twemproxy', { 'pool.yml': `pool:\n${lines.join('')}` });
  const args = ['--conf-file=pool.yml', '--output=', `--stats-addr=${host}`, `--stats-port=${statsPort}`];
  const child = await startChild(serverProgram('nutcracker'), args, { ...options, leftovers: [folder] });
  await untilReady(child, port);
  return {
    host,
    port,
    statsPort,
    url: `redis://${host}:${port}`,
    async stop() {
      await child.end();
      rmSync(folder, { recursive: true, force: true });
    },
  };
}
