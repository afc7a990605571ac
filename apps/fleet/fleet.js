// The demo as it would run in production, all on loopback. Needs `npm run build:demo`.
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { startPartners } from '../../build/demo/partners.server.js';
import { startChild } from '../../harness/child.js';
import { eventually } from '../../harness/eventually.js';
import { freePort } from '../../harness/free-port.js';

const DEMO = fileURLToPath(new URL('../../build/demo/main.js', import.meta.url));

/**
 * Starts the partners and three replicas, none of which can outlive this process. `variables` name their storage.
 * A replica is `node ...args`. `onLine` gets what it prints once it is up, and `onMessage` whatever it sends.
 */
export async function startFleet({ variables, args = [DEMO], onLine, onMessage = () => {} }) {
  const partners = await startPartners(0);
  const env = { ...process.env, NODE_ENV: 'production', PARTNERS_URL: partners.url, ...variables };
  const replicas = await Promise.all(
    [1, 2, 3].map((n) => startReplica(`replica ${n}`, { args, env, onLine, onMessage })),
  );

  return {
    replicas,
    /** Makes a partner `healthy`, `slow` or `down`. */
    setPartner: async (partner, mode) =>
      (await fetch(`${partners.url}/${partner}/${mode}`, { method: 'PUT' })).text(),
    async stop() {
      await Promise.all(replicas.map((replica) => replica.kill()));
      partners.stop();
    },
  };
}

async function startReplica(name, { args, env, onLine, onMessage }) {
  const port = await freePort();
  let child;

  const replica = {
    name,
    url: `http://127.0.0.1:${port}`,
    /** Whether it should be answering: a crash does not change this. */
    up: false,
    async start() {
      child = await startChild(process.execPath, args, {
        env: { ...env, PORT: port },
        stdio: ['ignore', 'pipe', 'pipe', 'ipc'],
      });
      child.on('message', (message) => onMessage(replica, message));
      let startUpLog = '';
      for (const input of [child.stdout, child.stderr]) {
        createInterface({ input }).on('line', (line) => {
          if (replica.up) onLine(replica, line);
          else startUpLog += `${line}\n`;
        });
      }
      await eventually(() => child.exitCode ?? fetch(replica.url, { method: 'HEAD' }), {
        timeout: 60_000,
        interval: 100,
      });
      if (child.exitCode !== null) throw new Error(`${name} did not start:\n${startUpLog}`);
      replica.up = true;
    },
    async kill() {
      replica.up = false;
      await child.end();
    },
  };
  await replica.start();
  return replica;
}
