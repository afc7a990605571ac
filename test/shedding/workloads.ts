// What load shedding is held to. Each workload is a function of its size, which multiplies its traffic and its capacity.
// Where a workload states a lower figure than the default, that is what the design reaches, and what it must not fall below.
import {
  around,
  cached,
  type Dependency,
  exponential,
  pool,
  ramp,
  type Request,
  type Scenario,
  simulate,
  step,
  type Stream,
  unbounded,
  type Varying,
} from './simulation.js';

/** What became of the requests that were sent from `from` on. */
export class Result {
  private readonly asked: Request[];

  constructor(
    readonly all: Request[],
    private readonly from: number,
    private readonly to: number,
  ) {
    this.asked = all.filter(({ sentAt }) => sentAt >= from && sentAt < to);
  }

  /** The share that was answered in time. */
  served(wanted: Partial<Request> = {}): number {
    const fields = Object.entries(wanted);
    const asked = this.asked.filter((request) => fields.every(([field, value]) => request[field] === value));
    return asked.filter(isServed).length / asked.length;
  }

  /** Answers in time, as a share of that many a second. */
  goodput(capacity: number, stream?: string): number {
    const { from, to } = this;
    const done = this.all.filter((each) => isServed(each) && each.endedAt! >= from && each.endedAt! < to);
    return (
      done.filter((each) => each.stream === (stream ?? each.stream)).length /
      ((capacity * (to - from)) / 1000)
    );
  }

  /** The share of the requests from two seconds after the period on that were answered in time. */
  get recovered(): number {
    return new Result(this.all, this.to + 2000, Infinity).served();
  }

  /** The share of the period's last five seconds' requests that had any answer within that time. */
  answeredWithin(ms: number): number {
    const last = this.asked.filter(({ sentAt }) => sentAt > this.to - 5000);
    return last.filter(({ sentAt, endedAt = Infinity }) => endedAt - sentAt <= ms).length / last.length;
  }
}

const isServed = ({ outcome }: Request): boolean => outcome === 'served';

/** Each figure by name, with the least that it may be. */
type Figures = Record<string, [found: number, least: number]>;

interface Workload extends Scenario {
  /** The period that is judged. The default is all of it. */
  period?: [number, number];
  judge(result: Result): Figures;
}

export function resultOf(workload: Workload, seed: number): Result {
  const [from, to] = workload.period ?? [0, workload.seconds * 1000];
  return new Result(simulate(workload, seed).requests, from, to);
}

/** The figures of a run that fall short. */
export const missesOf = (workload: Workload, seed: number): string[] =>
  Object.entries(workload.judge(resultOf(workload, seed)))
    .filter(([, [found, least]]) => !(found >= least))
    .map(([name, [found, least]]) => `${name} is ${found.toFixed(3)} with seed ${seed}, not ${least}`);

const [SURGE_AT, CALM_AT] = [10_000, 25_000];
const surge = (capacity: number, times = 3): Varying =>
  step(capacity / 2, SURGE_AT, step(capacity * times, CALM_AT, capacity / 2));
const SURGE = { seconds: 31, patienceMs: 2000, period: [SURGE_AT, CALM_AT] as [number, number] };

/** Half of capacity, then three times capacity for 15 s, then half again. */
function overload(
  capacity: number,
  stream: Stream,
  {
    goodput = 0.9,
    critical = 0.99,
    recovered = 0.99,
    ...rest
  }: Partial<Workload> & { goodput?: number; critical?: number; recovered?: number } = {},
): Workload {
  return {
    ...SURGE,
    streams: { main: { perSecond: surge(capacity), ...stream } },
    judge: (result) => ({
      goodput: [result.goodput(capacity), goodput],
      critical: [result.served({ priority: 'critical' }), critical],
      recovered: [result.recovered, recovered],
    }),
    ...rest,
  };
}

/** Three connections for each unit of size, and queries of 50 ms. */
const onPool = (size: number, stream: Partial<Stream> = {}, rest: Parameters<typeof overload>[2] = {}) =>
  overload(60 * size, { steps: [pool(3 * size)(around(50))], ...stream }, rest);

const onCpu = (size: number, rest: Parameters<typeof overload>[2] = {}) =>
  overload(50 * size, { steps: [20 / size] }, rest);

const times = <T>(count: number, item: T): T[] => Array.from({ length: count }, () => item);

/** Clients who never hang up get an answer of some kind in bounded time. */
const bounded = (workload: Workload, capacity: number, withinMs: number): Workload => ({
  ...workload,
  patienceMs: 60_000,
  neverHangUp: true,
  judge: (result) => ({
    goodput: [result.goodput(capacity), 0.9],
    bounded: [result.answeredWithin(withinMs), 0.99],
  }),
});

// prettier-ignore
export const OVERLOADS: Record<string, (size: number) => Workload> = {
  'a pool': (size) => onPool(size, {}, { goodput: 0.95 }),
  'a pool, for clients who wait a second': (size) => overload(150 * size, { steps: [pool(3 * size)(around(20))] }, { patienceMs: 1000 }),
  'a pool, for clients who wait ten seconds': (size) => onPool(size, {}, { patienceMs: 10_000 }),
  'a pool, for clients who stay past their patience': (size) => onPool(size, {}, { neverHangUp: true }),
  'a pool, for clients who retry at once': (size) => overload(40 * size, { steps: [pool(2 * size)(around(50))] }, { retries: 3 }),
  'a pool with uneven queries': (size) => overload(150 * size, { steps: [pool(3 * size)(exponential(20))] }),
  'a pool at ten times capacity': (size) => onPool(size, { perSecond: surge(60 * size, 10) }, { goodput: 0.75, critical: 0.6 }),
  'a pool at 1.3 times capacity': (size) => onPool(size, { perSecond: surge(60 * size, 1.3) }),
  'a pool that traffic outgrows slowly': (size) => onPool(size, { perSecond: step(ramp(45 * size, 0, 15_000, 90 * size), CALM_AT, 30 * size) }, { goodput: 0.75, critical: 0.7 }),
  'a pool that is overloaded from the start': (size) => onPool(size, { perSecond: step(180 * size, CALM_AT, 30 * size) }, { period: [0, CALM_AT] }),
  'a pool whose queries slow down': (size) => overload(30 * size, { perSecond: step(90 * size, CALM_AT, 15 * size), steps: [pool(3 * size)(around(step(15, SURGE_AT, 100)))] }, { goodput: 0.85, critical: 0.95 }),
  'a pool whose queries slow down during a surge': (size) => overload(50 * size, { perSecond: step(400 * size, CALM_AT, 25 * size), steps: [pool(10 * size)(around(step(40, SURGE_AT, 200)))] }, { goodput: 0.5, critical: 0.5, recovered: 0.5 }),
  '10 routes on a pool': (size) => onPool(size, { routes: 10 }),
  '100 routes on a pool': (size) => onPool(size, { routes: 100 }),
  '500 routes on a pool': (size) => onPool(size, { routes: 500 }),
  'a guard on the same pool': (size) => onPool(size, { steps: times(2, pool(3 * size)(25)) }),
  'a guard, and 100 routes': (size) => onPool(size, { routes: 100, steps: times(2, pool(3 * size)(around(25))) }),
  'five queries a handler': (size) => overload(50 * size, { steps: times(5, pool(5 * size)(20)) }, { critical: 0.95 }),
  'five queries a handler, under a CPU quota': (size) => overload(50 * size, { steps: times(5, pool(5 * size)(20)) }, { quota: 30, goodput: 0.6, critical: 0.75 }),
  'a GraphQL query and its fields, under a CPU quota': (size) => {
    const database = pool(3 * size);
    return overload(30 * size, { steps: [database(20), 0.5 / size, database(80)] }, { readMs: 1 / size, quota: 30 });
  },
  'a dependency of 200 ms': (size) => overload(60 * size, { steps: [pool(12 * size)((_, random) => 100 + 200 * random())] }),
  'a dependency of a second': (size) => overload(20 * size, { steps: [pool(20 * size)(around(1000, 0.5))] }, { patienceMs: 10_000, recovered: 0.85 }),
  'three replicas on a pool': (size) => overload(120 * size, { steps: [pool(6 * size)(around(50))] }, { replicas: 3 }),
  'eight replicas with 100 routes': (size) => overload(400 * size, { routes: 100, steps: [pool(8 * size)(around(20))] }, { replicas: 8 }),
  'three replicas whose queries slow down': (size) => overload(120 * size, { perSecond: step(360 * size, CALM_AT, 60 * size), steps: [pool(12 * size)(around(step(15, SURGE_AT, 100)))] }, { replicas: 3, goodput: 0.85, critical: 0.7 }),
  'a replica that joins a long overload': (size) => overload(60 * size, { perSecond: step(30 * size, 5000, step(180 * size, 120_000, 30 * size)), steps: [pool(3 * size)(around(50))] }, { replicas: 3, lastJoinsAt: 20_000, seconds: 126, period: [20_000, 120_000], patienceMs: 1000, goodput: 0.85, critical: 0.6 }),
  'three calls in a row from an outer service': (size) => overload(40 * size, { calls: 3, steps: [pool(3 * size)(around(25))] }),
  'three calls in a row to CPU-bound handlers': (size) => overload(30 * size, { calls: 3, steps: [11 / size] }),
  'CPU-bound handlers': (size) => onCpu(size),
  'CPU-bound handlers, for clients who wait 300 ms': (size) => onCpu(2 * size, { patienceMs: 300, goodput: 0.85 }),
  'CPU-bound handlers, with a connection for each request': (size) => onCpu(size, { newConnections: true }),
  'CPU-bound handlers whose requests come in batches': (size) => overload(600 * size, { perSecond: step(300 * size, 3000, 0), bursts: { size: 180 * size, at: Array.from({ length: 50 }, (_, i) => 3000 + 100 * i) }, steps: [1.4 / size] }, { seconds: 9, period: [4500, 8000], patienceMs: 1000, judge: (result) => ({ goodput: [result.goodput(600 * size), 0.8] }) }),
  'requests that are costly to read': (size) => onCpu(4 * size, { readMs: 0.6 / size, goodput: 0.55 }),
  'CPU time before a call': (size) => overload(50 * size, { steps: [20 / size, unbounded(20)] }),
  'CPU time after a call': (size) => overload(50 * size, { steps: [unbounded(20), 20 / size] }),
  "maxConcurrent: 'auto'": (size) => overload(60 * size, { steps: [pool(6 * size)(around(100))] }, { protection: 'auto', critical: 0 }),
  'clients who hang up, and are refused before they do': (size) => onPool(size, {}, { judge: (result) => ({ answered: [result.answeredWithin(1000), 0.99] }) }),
  'clients who never hang up': (size) => bounded(onPool(size), 60 * size, 1000),
  'clients who never hang up, at 1.1 times capacity': (size) => bounded(onPool(size, { perSecond: ramp(55 * size, 0, 30_000, 66 * size) }, { seconds: 200, period: [30_000, 200_000] }), 60 * size, 15_000),

  'nine calls in ten from a cache': (size) => ({
    ...SURGE,
    streams: { main: { perSecond: surge(100 * size), steps: [cached(0.9, pool(2 * size)(200))] } },
    judge: (result) => ({ served: [result.served(), 0.89] }),
  }),
  'nine calls in ten from a cache, on 100 routes': (size) => ({
    ...SURGE,
    streams: { main: { perSecond: surge(100 * size), routes: 100, steps: [cached(0.9, pool(2 * size)(200))] } },
    judge: (result) => ({ served: [result.served(), 0.88] }),
  }),
  ...Object.fromEntries([1, 3, 50].map((clients) => [`a greedy client beside ${clients} modest`, (size: number): Workload => {
    const steps = [pool(3 * size)(50)];
    return {
      ...SURGE,
      streams: {
        modest: { perSecond: 30 * size, steps, route: 'main', clients },
        greedy: { perSecond: step(0, SURGE_AT, 150 * size), steps, route: 'main', clients: 1, priority: 'normal' },
      },
      judge: (result) => ({ modest: [result.served({ stream: 'modest' }), 0.95], goodput: [result.goodput(60 * size), 0.9] }),
    };
  }])),
  'a greedy client beside modest ones whose requests come in batches': (size) => {
    const steps = [pool(3 * size)(10)];
    return {
      seconds: 10,
      patienceMs: 1000,
      period: [3000, 10_000],
      streams: {
        modest: { bursts: { size: 15 * size, at: Array.from({ length: 100 }, (_, i) => 100 * i) }, steps, route: 'main', clients: 20 },
        greedy: { perSecond: step(0, 3000, 750 * size), steps, route: 'main', clients: 1, priority: 'normal' },
      },
      judge: (result) => ({ modest: [result.served({ stream: 'modest' }), 0.95] }),
    };
  },
  'low requests beside normal ones': (size) => {
    const steps = [pool(3 * size)(around(50))];
    return {
      ...SURGE,
      streams: {
        normal: { perSecond: 40 * size, steps, route: 'main' },
        low: { perSecond: step(0, SURGE_AT, 140 * size), steps, route: 'main', priority: 'low' },
      },
      judge: (result) => ({ normal: [result.served({ stream: 'normal' }), 0.99], goodput: [result.goodput(60 * size), 0.9] }),
    };
  },
  'cheap and costly routes, beside two that use no pool': (size) => {
    const database = pool(5 * size);
    return {
      ...SURGE,
      patienceMs: 1000,
      streams: {
        cheap: { perSecond: surge(150 * size), steps: [database(20)] },
        costly: { perSecond: surge(20 * size), steps: [database(100)] },
        cached: { perSecond: surge(30 * size), steps: [unbounded(2)] },
        remote: { perSecond: surge(10 * size), steps: [unbounded(300)] },
      },
      judge: (result) => ({
        goodput: [result.goodput(250 * size, 'cheap') + result.goodput(50 * size, 'costly'), 0.9],
        critical: [result.served({ priority: 'critical' }), 0.99],
        cached: [result.served({ stream: 'cached' }), 0.99],
        remote: [result.served({ stream: 'remote' }), 0.98],
      }),
    };
  },
  ...Object.fromEntries(([['uneven', 1, around(300, 0.4)], ['quiet', 50, around(10)]] as const).map(([kind, routes, latency]) => [`a pool beside ${kind} routes that do not use it`, (size: number): Workload => ({
    ...SURGE,
    streams: {
      main: { perSecond: surge(60 * size), routes, steps: [pool(3 * size)(around(50))] },
      other: { perSecond: 60 * size, routes, steps: [unbounded(latency)] },
    },
    judge: (result) => ({ goodput: [result.goodput(60 * size, 'main'), 0.85], other: [result.served({ stream: 'other' }), 0.95] }),
  })])),
  ...Object.fromEntries(([['a surge', SURGE_AT], ['an overload from the start', 0]] as const).map(([kind, from]) => [`${kind} beside long polls`, (size: number): Workload => ({
    ...SURGE,
    period: [from, CALM_AT],
    streams: {
      main: { perSecond: step(30 * size, from, step(180 * size, CALM_AT, 30 * size)), steps: [pool(3 * size)(around(50))] },
      polls: { perSecond: 20 * size, steps: [cached(0.3, unbounded(5000))] },
    },
    judge: (result) => ({ goodput: [result.goodput(60 * size, 'main'), 0.85], critical: [result.served({ stream: 'main', priority: 'critical' }), 0.95] }),
  })])),
  'a young app with a guard and 100 routes of four kinds': (size) => {
    const database = pool(4 * size);
    const kind = (capacity: number, ...steps: Dependency[]) => ({ perSecond: step(0, 1000, step((capacity * size) / 2, 3000, 3 * capacity * size)), routes: 25, steps });
    // Each of these routes has had a call before, as in any app that has run for a while.
    const visited = { bursts: { size: 200, at: [0] } };
    return {
      seconds: 8,
      patienceMs: 2000,
      period: [3000, 8000],
      streams: {
        cheap: kind(63, database(10), database(30)),
        costly: kind(9, database(10), database(150)),
        cached: { ...kind(13, unbounded(2)), ...visited },
        remote: { ...kind(5, unbounded(300)), ...visited },
      },
      judge: (result) => ({
        goodput: [result.goodput(100 * size, 'cheap') + result.goodput(25 * size, 'costly'), 0.9],
        critical: [result.served({ priority: 'critical' }), 0.99],
        cached: [result.served({ stream: 'cached' }), 0.99],
        remote: [result.served({ stream: 'remote' }), 0.95],
      }),
    };
  },
  'two load groups': (size) => ({
    ...SURGE,
    streams: {
      orders: { perSecond: surge(150 * size), steps: [pool(3 * size)(around(20))] },
      search: { perSecond: surge(50 * size), steps: [pool(5 * size)(around(100))], group: 'search' },
    },
    judge: (result) => ({ orders: [result.goodput(150 * size, 'orders'), 0.9], search: [result.goodput(50 * size, 'search'), 0.9] }),
  }),
  'a pool that hangs for a while during a surge': (size) => {
    const database = pool(3 * size)(around(50));
    const hanging: Dependency = (now, random) => (now > 13_000 && now < 14_000 ? 1e9 : database(now, random));
    return onPool(size, { steps: [hanging] }, { goodput: 0.75, critical: 0.9 });
  },
};

/** The unprotected app serves all of these, to clients who wait for five seconds unless it says otherwise. */
const harmless = (
  stream: Stream,
  { least = 1, ...rest }: Partial<Workload> & { least?: number } = {},
): Workload => ({
  seconds: 36,
  patienceMs: 5000,
  streams: { main: stream },
  judge: (result) => ({ served: [result.served(), least] }),
  ...rest,
});

const slowing = (size: number, latencyMs: Varying, rest: Parameters<typeof harmless>[1] = {}, routes = 1) =>
  harmless(
    { perSecond: 30 * size, routes, steps: [unbounded(around(latencyMs, 0.1))] },
    { least: 0.99, ...rest },
  );

const during = (from: number, to: number, high: number, low: number) => step(low, from, step(high, to, low));

/** The dependency of a long poll, which answers all who wait at each of these times. */
const publishedAt =
  (moments: number[]): Dependency =>
  (now) =>
    moments.find((at) => at > now) ?? now + 100;

// prettier-ignore
export const HARMLESS: Record<string, (size: number) => Workload> = {
  'a dependency that slows from 0.1 to 2 s': (size) => slowing(size, ramp(100, 5000, 10_000, 2000)),
  'the same, on 100 routes': (size) => slowing(size, ramp(100, 5000, 10_000, 2000), {}, 100),
  'the same, on three replicas': (size) => slowing(size, ramp(100, 5000, 10_000, 2000), { replicas: 3 }),
  "the same, under maxConcurrent: 'auto'": (size) => slowing(size, ramp(100, 5000, 10_000, 2000), { protection: 'auto', least: 0.95 }),
  'the same, within a second': (size) => slowing(size, ramp(100, 5000, 6000, 2000), { least: 0.85 }),
  "the same, within a second, under 'auto'": (size) => slowing(size, ramp(100, 5000, 6000, 2000), { protection: 'auto', least: 0.8 }),
  'the same, while traffic triples': (size) => harmless({ perSecond: step(30 * size, 5000, 90 * size), steps: [unbounded(around(ramp(100, 5000, 10_000, 2000), 0.1))] }, { least: 0.45 }),
  'a dependency that slows from 0.1 to 8 s': (size) => slowing(size, ramp(100, 5000, 25_000, 8000), { patienceMs: 30_000, seconds: 120, least: 0.85 }),
  'a dependency that is suddenly 20 times slower': (size) => slowing(2 * size, around(step(200, 8000, 4000), 0.1), { patienceMs: 10_000, least: 1 }),
  'an uneven dependency that is suddenly slower': (size) => slowing(size, around(step(100, 8000, 1500), 0.4), { patienceMs: 20_000 }),
  'a dependency that has slowed, and then gets a surge': (size) => harmless({ perSecond: step(30 * size, 25_000, 90 * size), steps: [unbounded(around(step(step(100, 5000, 1500), 25_000, ramp(1500, 25_000, 28_000, 1900)), 0.1))] }),
  'a model that slows from 2 to 12 s': (size) => slowing(size / 3, around(ramp(2000, 30_000, 60_000, 12_000)), { patienceMs: 60_000, seconds: 200 }),
  'a model that takes from 1 to 20 s': (size) => harmless({ perSecond: 30 * size, steps: [unbounded((_, random) => 1000 + 19_000 * random() ** 2)] }, { patienceMs: 60_000 }),
  'a route that is now and then very slow': (size) => harmless({ perSecond: 100 * size, steps: [cached(0.8, unbounded(around(1500, 0.2)))] }),
  'a route with a long tail': (size) => harmless({ perSecond: 100 * size, steps: [unbounded(around(250, 1.4))] }, { patienceMs: 300_000 }),
  'traffic that grows forty times': (size) => harmless({ perSecond: ramp(5 * size, 3000, 33_000, 200 * size), steps: [unbounded(around(250, 0.6))] }),
  'traffic that leaps ten times': (size) => harmless({ perSecond: step(10 * size, 10_000, 100 * size), steps: [unbounded(around(800))] }),
  'a pool at 0.9 of capacity': (size) => harmless({ perSecond: step(50 * size, 5000, 90 * size), steps: [pool(10 * size)(exponential(100))] }),
  'a cache that is flushed': (size) => harmless({ perSecond: 150 * size, steps: [cached(step(0.9, 8000, (now) => 0.9 * (1 - Math.exp((8000 - now) / 1500))), pool(10 * size)(around(125)))] }),
  'bursts on a pool': (size) => harmless({ perSecond: 40 * size, bursts: { size: 400 * size, at: [0, 6000, 14_000, 22_000] }, steps: [pool(10 * size)(around(50))] }),
  'bursts of a second on a pool': (size) => harmless({ perSecond: (now) => (now % 8000 > 7000 ? 600 : 40) * size, steps: [pool(10 * size)(around(50))] }, { least: 0.99 }),
  'bursts on the CPU': (size) => harmless({ perSecond: 20 * size, bursts: { size: 300 * size, at: [2000, 8000] }, steps: [9 / size] }, { seconds: 12 }),
  'two seconds of logins beyond capacity': (size) => harmless({ perSecond: during(6000, 8000, 40 * size, 6 * size), steps: [pool(size)(50)] }),
  'costly middleware, with a connection for each request': (size) => harmless({ perSecond: step(20, 3000, during(5000, 6000, 300 * size, 150 * size)), steps: [unbounded(20)] }, { seconds: 15, readMs: 4.5 / size, newConnections: true }),
  'costly middleware and handlers, with a connection for each request': (size) => harmless({ perSecond: step(20, 3000, during(5000, 7000, 180 * size, 100 * size)), steps: [4 / size] }, { seconds: 15, readMs: 4 / size, newConnections: true, maxWaitMs: 500 }),
  'a CPU quota, with a connection for each request': (size) => harmless({ perSecond: 100 * size, steps: [0.08 / size, unbounded(around(50))] }, { seconds: 20, readMs: 0.5 / size, quota: during(6000, 16_000, 9, 100), newConnections: true }),
  'pauses of the process': (size) => harmless({ perSecond: 120 * size, steps: [pool(10 * size)(around(40))] }, { pauses: { ms: 500, at: [3000, 6000, 9000, 12_000, 15_000] }, seconds: 18 }),
  'one tenant whose upstream queues': (size) => harmless({ steps: [] }, {
    patienceMs: 10_000,
    streams: {
      slow: { perSecond: 10 * size, route: 'main', steps: [pool(5 * size)(step(40, 8000, 620))] },
      healthy: { perSecond: 90 * size, route: 'main', steps: [unbounded(around(40))] },
    },
    judge: (result) => ({ healthy: [result.served({ stream: 'healthy' }), 0.99] }),
  }),
  'one hot row behind 100 routes': (size) => harmless({ steps: [] }, {
    streams: {
      hot: { perSecond: step(2, 8000, 25) , route: 'main', routes: 100, steps: [pool(1)(50)] },
      healthy: { perSecond: 100 * size, route: 'main', routes: 100, steps: [unbounded(around(40))] },
    },
    judge: (result) => ({ healthy: [result.served({ stream: 'healthy' }), 0.99] }),
  }),
  'long polls': (size) => harmless({ steps: [] }, {
    patienceMs: 30_000,
    streams: {
      polls: { perSecond: 25 * size, steps: [publishedAt([...times(16, 300).map((ms, i) => ms * (i + 1)), 15_000, 15_300, 15_600, 26_000, 35_000])] },
      others: { perSecond: 30 * size, steps: [unbounded(20)] },
    },
  }),
};
