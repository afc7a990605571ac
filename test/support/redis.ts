import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { eventually } from '../../harness/eventually.js';
import { freePort } from '../../harness/free-port.js';
import { startRedis } from '../../harness/redis-server.js';

export { freePort, startRedis };

const manual = readFileSync(new URL('../../docs/redis.md', import.meta.url), 'utf8');
/** The rules that the manual gives to a user of Redis. */
export const LEAST_ACL = /^ACL SETUSER .* >password (.*)$/m.exec(manual)![1];

const SLOTS = 16_384;

/** Three masters, each with a third of the slots. When one dies, the others go on serving theirs. */
export async function startCluster({ args = [] as string[] } = {}) {
  const config = 'cluster-enabled yes\ncluster-require-full-coverage no';
  const masters = await Promise.all([0, 1, 2].map(() => startRedis({ config, args })));
  const ownerOf = (slot) => masters[Math.floor((slot * masters.length) / SLOTS)];
  const slots = Array.from({ length: SLOTS }, (_, slot) => slot);

  for (const [index, master] of masters.entries()) {
    await master.call('CLUSTER', 'SET-CONFIG-EPOCH', index + 1);
    await master.call('CLUSTER', 'ADDSLOTS', ...slots.filter((slot) => ownerOf(slot) === master));
    for (const { host, port } of masters.slice(0, index)) await master.call('CLUSTER', 'MEET', host, port);
  }
  const formed = new RegExp(`cluster_state:ok\\s+cluster_slots_assigned:${SLOTS}`);
  for (const master of masters)
    await eventually(async () => formed.test(await master.call('CLUSTER', 'INFO')));

  return {
    masters,
    /** For `new Cluster(nodes)`. */
    nodes: masters.map(({ host, port }) => ({ host, port })),
    stop: () => stopAll(masters),
  };
}

/** A master, its replica, and one Sentinel that promotes the replica after `downAfterMs` of silence. */
export async function startSentinel({ downAfterMs = 1000 } = {}) {
  const name = 'main';
  const config = 'repl-diskless-sync-delay 0';
  const master = await startRedis({ config });
  const replica = await startRedis({ config, args: ['--replicaof', master.host, master.port] });
  // Sentinel looks for replicas at its start, and then only every ten seconds.
  await eventually(async () => (await replica.call('INFO', 'replication')).includes('master_link_status:up'));

  const servers = [master, replica];
  async function addSentinel() {
    const server = await startRedis({
      args: ['--sentinel'],
      config: `sentinel monitor ${name} ${master.host} ${master.port} 1
               sentinel down-after-milliseconds ${name} ${downAfterMs}
               sentinel failover-timeout ${name} 3000`,
    });
    servers.push(server);
    return server;
  }
  const sentinel = await addSentinel();
  await eventually(async () =>
    (await sentinel.call('SENTINEL', 'REPLICAS', name)).flat().includes(master.host),
  );

  return {
    master,
    replica,
    sentinel,
    addSentinel,
    /** For `new Redis(options)`. */
    options: { name, sentinels: [{ host: sentinel.host, port: sentinel.port }] },
    /** Resolves once Sentinel names the replica as the master. */
    promoted: () =>
      eventually(async () => {
        const [, port] = await sentinel.call('SENTINEL', 'GET-MASTER-ADDR-BY-NAME', name);
        return Number(port) === replica.port;
      }),
    stop: () => stopAll(servers),
  };
}

/** A Cluster of one node: a single address that enforces hash slots, as serverless and proxied offerings do. */
export async function startSlotEnforcer(start: (options: { config: string }) => Promise<any> = startRedis) {
  const server = await start({ config: 'cluster-enabled yes' });
  await server.call('CLUSTER', 'ADDSLOTS', ...Array.from({ length: SLOTS }, (_, slot) => slot));
  await eventually(async () => (await server.call('CLUSTER', 'INFO')).includes('cluster_state:ok'));
  return server;
}

/** A server that also listens at `tlsUrl`, with a new self-signed certificate, `ca`, for `names`. */
export async function startTlsRedis({ config = '', names = 'IP:127.0.0.1,DNS:localhost' } = {}) {
  const request =
    'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout - -days 1 ' +
    `-subj /CN=localhost -addext subjectAltName=${names}`;
  const pem = execFileSync('openssl', request.split(' '), { encoding: 'utf8', stdio: 'pipe' });
  const tlsPort = await freePort();
  const server = await startRedis({
    files: { 'tls.pem': pem },
    config: `tls-port ${tlsPort}\ntls-cert-file tls.pem\ntls-key-file tls.pem\ntls-auth-clients no\n${config}`,
  });
  return Object.assign(server, {
    tlsPort,
    tlsUrl: `rediss://${server.host}:${tlsPort}`,
    ca: pem.slice(pem.indexOf('-----BEGIN CERTIFICATE-----')),
  });
}

async function stopAll(servers) {
  await Promise.all(servers.map((server) => server.stop()));
}
