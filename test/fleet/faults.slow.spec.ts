import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import type { FleetRecord } from '../../libs/limit/src/storage/fleet.js';
import { eventually } from '../support/eventually.js';
import {
  allBecome,
  allReach,
  recordIn,
  type Replica,
  startReplica,
  statesOf,
  useRedis,
  userWith,
} from './replicas.js';

const redis = useRedis();
const [APPS, STEPS, TIMEOUT_MS, LEASE_MS] = [4, 300, 100, 1100];

/** How often each thing happens to the fleet. */
const WEIGHTS = {
  call: 70,
  turnDependency: 4,
  restartApp: 3,
  cutApp: 1,
  mendApps: 3,
  dropSockets: 1,
  dropSubscriptions: 1,
  flushRedis: 1,
  restartRedis: 1,
  reset: 1,
  force: 1,
};

const step = fc.record({
  action: fc.oneof(
    ...Object.entries(WEIGHTS).map(([name, weight]) => ({ arbitrary: fc.constant(name), weight })),
  ),
  index: fc.nat(APPS - 1),
  ms: fc.nat(15),
});

type App = Replica & { record?: FleetRecord; calls: Set<Promise<unknown>> };

/** `FLEET_SEEDS=50` tries more than the usual two. */
const seeds = Array.from({ length: Number(process.env.FLEET_SEEDS ?? 2) }, (_, index) => index + 1);

describe.each(seeds)('a fleet under random faults, with seed %i', (seed) => {
  const probes = 1 + (seed % 2);
  const settings = { probes, minimumCalls: 6, window: '1s', openFor: '20ms', timeout: TIMEOUT_MS };
  const apps: App[] = [];
  /** The probes that the dependency is serving: under which record, and since when their leases have run. */
  const probing = new Set<{ id: string; calledAt: number }>();
  const atOnce: number[] = [];
  let isDown = true;

  async function start(index: number) {
    const replica = await startReplica(await userWith(redis, `app${index}`), settings);
    const app: App = (apps[index] = { ...replica, calls: new Set() });
    app.storage.fleet!.watch('payments', (record) => (app.record = record));
  }

  function call(app: App, ms: number) {
    const calledAt = performance.now();
    const outcome = app.call(async () => {
      const probe = { id: app.record?.id ?? '', calledAt };
      if (
        app.storage.fleet!.reachable &&
        app.record?.state === 'half-open' &&
        app.breaker.state !== 'closed'
      ) {
        probing.add(probe);
        const live = [...probing].filter((other) => performance.now() - other.calledAt < LEASE_MS);
        atOnce.push(live.filter(({ id }) => id === probe.id).length);
      }
      await sleep(ms);
      probing.delete(probe);
      if (isDown) throw new Error('down');
    });
    app.calls.add(outcome);
    return outcome;
  }

  const mendApps = () => Promise.all(apps.map((_, index) => userWith(redis, `app${index}`)));
  const actions = {
    call: (_, ms) => apps.forEach((app) => void call(app, ms)),
    turnDependency: () => (isDown = !isDown),
    async restartApp(index) {
      await Promise.all(apps[index].calls);
      await apps[index].close();
      await start(index);
    },
    cutApp: (index) => redis.call('ACL', 'DELUSER', `app${index}`),
    mendApps,
    dropSockets: (index) => redis.call('CLIENT', 'KILL', 'USER', `app${index}`).catch(() => {}),
    dropSubscriptions: () => redis.call('CLIENT', 'KILL', 'TYPE', 'pubsub'),
    flushRedis: () => redis.call('FLUSHALL').then(() => redis.call('SCRIPT', 'FLUSH')),
    restartRedis: () => redis.restart().then(mendApps),
    reset: (index) => apps[index].breaker.reset().catch(() => {}),
    force: (index, ms) => apps[index].breaker.force(ms % 2 ? 'open' : 'closed', 30).catch(() => {}),
  };

  it('never has more probes than allowed, and agrees once the faults stop', async () => {
    for (let index = 0; index < APPS; index++) await start(index);
    for (const { action, index, ms } of fc.sample(step, { seed, numRuns: STEPS, unbiased: true })) {
      await actions[action](index, ms);
      const { leases = {}, at } = (await recordIn(redis)) ?? {};
      expect(Object.values<number>(leases).filter((end) => end > at).length).toBeLessThanOrEqual(probes);
      await sleep(2);
    }
    await mendApps();
    await allReach(apps);
    const callUntil = (isDone: () => boolean) =>
      eventually(async () => {
        await Promise.all(apps.map((app) => call(app, 5)));
        if (isDone()) return;
        const views = apps.map(({ breaker, record, events }) => [breaker.stats(), record, events.slice(-3)]);
        throw new Error(`The replicas do not agree: ${JSON.stringify(views)}`);
      });

    isDown = false;
    await callUntil(() => statesOf(apps).every((state) => state === 'closed'));
    isDown = true;
    // Where rounds are further apart than `openFor`, each has a probe, and ends with the record half-open.
    await callUntil(() => apps.every(({ record }) => record && record.state !== 'closed'));
    await apps[0].breaker.override({ openFor: '1h' }, '1h');
    await callUntil(() =>
      apps.every(({ record }) => record?.state === 'open' && record.probeInMs() > 60_000),
    );
    await allBecome(apps, 'open');
    expect(new Set(apps.map(({ record }) => record!.id)).size).toBe(1);

    expect(atOnce.length).toBeGreaterThan(0);
    expect(Math.max(...atOnce)).toBeLessThanOrEqual(probes);
  });
});
