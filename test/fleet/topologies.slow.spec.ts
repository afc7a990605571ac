import { Cluster } from 'ioredis';
import { eventually } from '../support/eventually.js';
import { startCluster, startSentinel, startSlotEnforcer } from '../support/redis.js';
import {
  allBecome,
  allReach,
  named,
  openTogether,
  recordIn,
  type Replica,
  settle,
  startReplica,
  startReplicas,
  useReplicas,
  warnings,
} from './replicas.js';

useReplicas();

const quick = { openFor: '50ms', window: '1h' };

async function closeByOneProbe(replicas: Replica[]) {
  await settle(replicas);
  await (await replicas[0].hold()).succeed();
  await allBecome(replicas, 'closed');
}

describe('on a Cluster', () => {
  let cluster: Awaited<ReturnType<typeof startCluster>>;
  let client: Cluster;
  beforeAll(async () => {
    cluster = await startCluster();
    client = new Cluster(cluster.nodes, { lazyConnect: true });
  });
  afterAll(() => cluster.stop());

  /** The master that holds the shared state comes first. */
  async function masters() {
    const holds = (master) => master.call('EXISTS', named('{board}')).catch(() => 0);
    const holders = await Promise.all(cluster.masters.map(holds));
    const owner = cluster.masters[holders.indexOf(1)];
    return [owner, ...cluster.masters.filter((master) => master !== owner)];
  }

  it('the circuit and broadcasts are shared, whichever node a replica listens to', async () => {
    const replicas = await startReplicas(4, client, quick);
    await openTogether(replicas);
    await closeByOneProbe(replicas);

    const hearers = new Set();
    for (const replica of replicas) replica.storage.bus.listen('news').subscribe(() => hearers.add(replica));
    await eventually(() => (replicas[0].storage.bus.send('news', 'hello'), hearers.size === 4));
  });

  it('the circuit stays shared while another master is frozen, and agrees again after its own was', async () => {
    const replicas = await startReplicas(3, client, quick, { timeout: '500ms' });
    await allReach(replicas);
    await openTogether(replicas);
    const [owner, other] = await masters();
    other.freeze();
    await closeByOneProbe(replicas).finally(other.thaw);

    owner.freeze();
    for (const { fail } of replicas) await fail();
    await allReach(replicas, false).finally(owner.thaw);
    await allBecome(replicas, 'open');
  });

  it('the circuits of keys are shared', async () => {
    const replicas = await startReplicas(3, client, { ...quick, sharedKeys: true });
    await allReach(replicas);
    for (const key of ['eu', '{us}']) await openTogether(replicas.map(({ forKey }) => forKey(key)));
  });

  it('what its master has lost is written again', async () => {
    const replicas = await startReplicas(2, client, quick);
    await openTogether(replicas);
    const [owner] = await masters();
    await owner.call('FLUSHALL');
    await eventually(async () => (await recordIn(owner)).state === 'open');
    await closeByOneProbe(replicas);
  });
});

describe('on one address that enforces hash slots', () => {
  let server: Awaited<ReturnType<typeof startSlotEnforcer>>;
  beforeAll(async () => void (server = await startSlotEnforcer()));
  afterAll(() => server.stop());

  it('circuits, keys and live changes are shared', async () => {
    const replicas = await startReplicas(3, server.url, { ...quick, sharedKeys: true });
    await allReach(replicas);
    await openTogether(replicas);
    await closeByOneProbe(replicas);
    await openTogether(replicas.map(({ forKey }) => forKey('{eu}')));
    await replicas[0].breaker.force('open', '1h');
    await allBecome(replicas, 'open');
    expect(warnings).toEqual([]);
  });
});

describe('behind Sentinel', () => {
  let servers: Awaited<ReturnType<typeof startSentinel>>;
  beforeAll(async () => void (servers = await startSentinel()));
  afterAll(() => servers.stop());

  it('the circuit and the live changes outlive the master', async () => {
    const replicas = await startReplicas(3, servers.options, quick);
    await replicas[0].breaker.override({ probes: 2 }, '1h');
    await openTogether(replicas);
    await servers.master.kill();
    await allReach(replicas, false);
    await servers.promoted();
    await allReach(replicas);

    const late = await startReplica(servers.options, quick);
    await allBecome([late], 'open');
    await (await late.hold()).succeed();
    await allBecome([late, ...replicas], 'half-open');
    await closeByOneProbe([...replicas, late]);
    await openTogether([...replicas, late]);
  });
});
