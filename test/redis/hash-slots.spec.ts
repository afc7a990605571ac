import keySlot from 'cluster-key-slot';
import { Cluster } from 'ioredis';
import { eventually } from '../support/eventually.js';
import { startCluster, startSlotEnforcer } from '../support/redis.js';
import { forThisTest, logged, passes, range, startApp } from './apps.js';

const LIMITS = { limit: { rate: '2/day' }, daily: { rate: '10/day' } };

test('one address that enforces hash slots is found out, and limits stay exact across replicas', async () => {
  const { url } = await forThisTest(startSlotEnforcer());
  const first = await startApp(url, LIMITS);
  const second = await startApp(url, LIMITS, { namespace: first.namespace });
  const apps = [first, second];

  expect(await passes(400, (index) => apps[index % 2].take(`${index >> 3}`))).toBe(100);
  expect(await first.get('daily?and=limit', 2)).toEqual([200, 200]);
  expect(await second.get('daily?and=limit', 2)).toEqual([429, 429]);
  await first.limiter().override({ burst: 50 }, '1min');

  await eventually(async () => expect(await second.limiter().peek('key')).toMatchObject({ limit: 50 }));
  await eventually(async () =>
    expect(await first.limiter('daily').peek('key')).toMatchObject({ remaining: 8 }),
  );
  expect([first.events, second.events, logged.filter((line) => !line.startsWith('log'))]).toEqual([
    [],
    [],
    [],
  ]);
});

test("while the slot of a keyPrefix's hash tag moves, no blocked key is let in and every count holds", async () => {
  const cluster = await forThisTest(startCluster());
  const client = new Cluster(cluster.nodes, { lazyConnect: true, keyPrefix: '{orders}' });
  const limits = { limit: { rate: '20/day' }, daily: { rate: '20/day' } };
  const blocker = await startApp(client, limits);
  for (const index of range(10)) await blocker.limiter().block(`blocked ${index}`, '1h');
  const app = await startApp(client, limits, { namespace: blocker.namespace });
  const slot = keySlot('orders');
  const [from, to] = cluster.masters;
  const [fromId, toId] = await Promise.all([from, to].map((node) => node.call('CLUSTER', 'MYID')));
  expect(await from.call('CLUSTER', 'COUNTKEYSINSLOT', slot)).toBeGreaterThanOrEqual(10);

  let round = 0;
  /** One batch of blocked, known and new keys, and then stacked limits. */
  async function expectExactness() {
    round++;
    // A new cost each time, as a refusal is remembered for its own cost.
    const blocked = passes(10, (index) => app.take(`blocked ${index}`, { cost: round }));
    const fresh = passes(30, () => app.take(`new ${round}`));
    const known = await Promise.all(range(10).map((index) => app.take(`known ${index}`)));
    expect([await blocked, await fresh]).toEqual([0, 20]);
    expect(known.map(({ remaining }) => remaining)).toEqual(known.map(() => 20 - round));
    expect(await app.get(`daily?and=limit&key=blocked ${round}`)).toEqual([429]);
    expect(await app.get(`daily?and=limit&key=stacked ${round}`)).toEqual([200]);
    await eventually(async () =>
      expect(await app.limiter('daily').peek(`blocked ${round}`)).toMatchObject({ remaining: 20 }),
    );
  }
  async function move(count: number) {
    const keys = await from.call('CLUSTER', 'GETKEYSINSLOT', slot, count);
    await from.call('MIGRATE', to.host, to.port, '', 0, 10_000, 'KEYS', ...keys);
  }

  await expectExactness();
  await to.call('CLUSTER', 'SETSLOT', slot, 'IMPORTING', fromId);
  await from.call('CLUSTER', 'SETSLOT', slot, 'MIGRATING', toId);
  await expectExactness();
  await move(12);
  await expectExactness();
  await move(1000);
  await expectExactness();
  for (const node of [to, from]) await node.call('CLUSTER', 'SETSLOT', slot, 'NODE', toId);
  await expectExactness();

  expect(app.events).toEqual([]);
});
