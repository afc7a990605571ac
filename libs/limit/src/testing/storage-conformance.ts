import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { LimitOptions } from '../config/limit-options.js';
import { LimiterRegistry } from '../limits/limiter-registry.js';
import type { Decision } from '../limits/rate-limiter.js';
import { Runtime } from '../runtime.js';
import type { LimitStorage } from '../storage/limit-storage.js';
import { Clock } from '../time/clock.js';

/** One test of a storage. */
export interface ConformanceCheck {
  readonly name: string;
  /** Rejects if the storage fails it. */
  readonly run: () => Promise<void>;
}

/** Makes a new storage. Those with the same namespace must share their keys, as replicas do. */
export type StorageFactory = (namespace: string) => LimitStorage | Promise<LimitStorage>;

type Limits = Record<string, LimitOptions>;

const REPLICAS = 4;
const HOUR_MS = 3_600_000;
/** Twice what the manual promises, for a busy machine. */
const NEWS_MS = 4000;
/** None refills or turns while a check runs. */
const THREE_EACH: Limits = {
  token: { rate: '3/3650d' },
  leaky: { rate: '1/3650d', burst: 3, algorithm: 'leaky-bucket', maxWait: 0 },
  fixed: { rate: '3/3650d', algorithm: 'fixed-window' },
  sliding: { rate: '3/3650d', algorithm: 'sliding-window' },
  calendar: { rate: '3/year', anchor: new Date(Date.now() - 24 * HOUR_MS) },
  slots: { maxConcurrent: 3, lease: '1h' },
};
const ODD_KEYS = ['a', 'A', 'a ', 'á', '%C3%A1', '\0', "'; --", '\\', '😀', '\ud800', '\ud801'];

const range = (count: number): number[] => [...Array(count).keys()];
const admitted = (decisions: readonly Decision[]): number =>
  decisions.filter(({ allowed }) => allowed).length;

async function until(isDone: () => Promise<boolean>, failure: string): Promise<void> {
  for (const deadline = Date.now() + NEWS_MS; !(await isDone()); await sleep(20))
    assert.ok(Date.now() < deadline, failure);
}

/** Apps in one namespace. Each fails its calls in an outage, so that no check passes on local decisions. */
class Replicas {
  private readonly namespace = `conformance-${randomUUID()}`;
  private readonly runtimes: Runtime[] = [];

  constructor(private readonly createStorage: StorageFactory) {}

  /** A storage that no other process can reach is shared as it is. */
  async add(limits: Limits): Promise<LimiterRegistry> {
    const first = this.runtimes[0]?.session;
    const storage =
      first && !first.limits.isShared ? first.storage : await this.createStorage(this.namespace);
    const runtime = new Runtime(true, new Clock(), storage);
    const registry = new LimiterRegistry(runtime, 'deny', limits);
    this.runtimes.push(runtime);
    await runtime.session.start();
    return registry;
  }

  async start(limits: Limits, count = REPLICAS): Promise<LimiterRegistry[]> {
    const replicas = [];
    while (replicas.length < count) replicas.push(await this.add(limits));
    return replicas;
  }

  async stop(): Promise<void> {
    await Promise.all(this.runtimes.map((runtime) => runtime.stop()));
  }
}

const CHECKS: Record<string, (replicas: Replicas) => Promise<void>> = {
  async 'keeps every kind of limit, for replicas that take turns'(replicas) {
    const apps = await replicas.start(THREE_EACH, 2);
    for (const name of Object.keys(THREE_EACH)) {
      const passes = [];
      for (const turn of range(5)) passes.push((await apps[turn % 2].get(name).take('key')).allowed);
      assert.deepEqual(
        passes,
        [true, true, true, false, false],
        `a write to a ${name} limit was not read back`,
      );
    }
  },

  async 'loses no charge when replicas race for one key'(replicas) {
    const apps = await replicas.start({ quota: { ...THREE_EACH.calendar, rate: '1000/year' } });
    await Promise.all(
      apps.map(async (app) => {
        for (const turn of range(25)) await app.get('quota').take('key', { cost: 1 + (turn % 2) });
      }),
    );
    const { used } = await apps[0].get('quota').peek('key');
    assert.equal(used, 37 * REPLICAS, 'updates of one key overwrote each other: they are not atomic');
  },

  async 'admits one of the replicas that race for a new key'(replicas) {
    const apps = await replicas.start({ once: { rate: '1/3650d' } });
    for (const key of range(20)) {
      const decisions = await Promise.all(apps.map((app) => app.get('once').take(key)));
      assert.equal(admitted(decisions), 1, 'updates of a key that has no value yet are not atomic');
    }
  },

  async 'stays exact when replicas race for many keys in different orders'(replicas) {
    const apps = await replicas.start(THREE_EACH);
    const decisions = await Promise.all(
      apps.flatMap((app, i) => range(100).map((key) => app.get('token').take(i % 2 ? key : 99 - key))),
    );
    assert.equal(admitted(decisions), 3 * 100, 'an update of several keys is not atomic');
  },

  async 'charges all the limits of a call, or none'(replicas) {
    const apps = await replicas.start({
      few: THREE_EACH.fixed,
      many: { ...THREE_EACH.fixed, rate: '50/3650d' },
    });
    const call = async (app: LimiterRegistry) => app.pacer(['many', 'few']).take(['key', 'key'], [1, 1], {});
    const results = await Promise.allSettled(apps.flatMap((app) => range(5).map(() => call(app))));
    assert.equal(results.filter(({ status }) => status === 'fulfilled').length, 3);
    await until(
      async () => (await apps[0].get('many').peek('key')).used === 3,
      'a refused call was charged to another limit',
    );
  },

  async 'tells any two keys apart'(replicas) {
    const name = 'n'.repeat(200);
    const [app] = await replicas.start({ once: { rate: '1/3650d' }, [name]: { rate: '1/3650d' } }, 1);
    const keys = [...ODD_KEYS, ...['x', 'y'].map((last) => 'é'.repeat(60) + last)];
    for (const limiter of [app.get('once'), app.get(name)]) {
      for (const key of keys) assert.ok((await limiter.take(key)).allowed, 'two keys were taken for one');
      const again = await Promise.all(keys.map((key) => limiter.take(key)));
      assert.equal(admitted(again), 0, 'a key was not found again');
    }
  },

  async 'forgets a key that is reset, and keeps a block'(replicas) {
    const [one, other] = (await replicas.start(THREE_EACH, 2)).map((app) => app.get('token'));
    await one.take('key', { cost: 3 });
    await one.reset('key');
    assert.equal((await other.peek('key')).remaining, 3, 'a write with no value did not delete its key');
    await one.block('key', '36500d');
    assert.ok(!(await other.peek('key')).allowed, 'a value that expires in a hundred years was not kept');
  },

  async 'hands a released slot to a caller who waits on another replica'(replicas) {
    const apps = await replicas.start({ slot: { maxConcurrent: 1, maxWait: NEWS_MS } }, 2);
    const holder = await apps[0].get('slot').take('key');
    const waiting = apps[1].get('slot').take('key');
    const early = await Promise.race([waiting, sleep(100)]);
    await holder.release();
    assert.ok((await waiting).allowed && !early, 'the slot did not pass from its holder to the caller');
  },

  async 'tells the time in epoch milliseconds'(replicas) {
    const [app] = await replicas.start({ slow: { rate: '1/h' } }, 1);
    const timeThere = async () => (await app.get('slow').peek('key')).outcome.at;
    const first = await timeThere();
    assert.ok(Math.abs(first - Date.now()) < HOUR_MS / 4, `the storage's time is ${first}, which is not now`);
    await app.get('slow').take('key');
    await sleep(60);
    assert.ok((await timeThere()) - first >= 40, "the storage's time does not advance by the millisecond");
    assert.ok(!(await app.get('slow').peek('key')).allowed, 'a value was deleted before its expiresAt');
  },

  async 'carries an override and a refresh to the other replicas'(replicas) {
    let burst = 5;
    const limits = { ...THREE_EACH, own: { rate: '1/h', lookupTtl: '1h', lookup: () => ({ burst }) } };
    const [one, other] = await replicas.start(limits, 2);
    const limitThere = async (name: string) => (await other.get(name).peek('key')).limit;
    assert.equal(await limitThere('own'), 5);
    burst = 6;
    await Promise.all([one.get('own').refresh('key'), one.get('token').override({ burst: 7 }, '1min')]);
    await until(async () => (await limitThere('token')) === 7, 'an override did not reach another replica');
    await until(async () => (await limitThere('own')) === 6, 'a refresh did not reach another replica');
  },
};

/**
 * The tests that every storage must pass, for any test runner: `for (const { name, run } of checks) test(name, run)`.
 * Each starts up to four replicas in this process, in a namespace of its own, and goes by real time.
 */
export function storageConformance(createStorage: StorageFactory): ConformanceCheck[] {
  return Object.entries(CHECKS).map(([name, check]) => ({
    name,
    async run() {
      const replicas = new Replicas(createStorage);
      try {
        await check(replicas);
      } finally {
        await replicas.stop();
      }
    },
  }));
}
