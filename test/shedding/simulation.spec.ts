import { beforeAll, describe, expect, it } from '@jest/globals';
import { Logger } from '@nestjs/common';
import {
  around,
  cached,
  type Dependency,
  exponential,
  pool,
  type Request,
  type Route,
  type Scenario,
  simulate,
  step,
  unbounded,
  type Varying,
} from './simulation.js';

beforeAll(() => Logger.overrideLogger(false));

const SEEDS = [1, 2];
/** Traffic is at half of capacity until the surge, which is measured from its first moment. */
const [SURGE_AT, SECONDS] = [3000, 13];
const SURGE_SECONDS = SECONDS - SURGE_AT / 1000;
const surge = (capacity: number, times = 3): Varying => step(capacity / 2, SURGE_AT, capacity * times);

type Setup = () => Partial<Scenario> & Pick<Scenario, 'routes'>;

/** The requests of each seed's run. A setup is a function, as a pool has state. */
const runs = (setup: Setup): Request[][] =>
  SEEDS.map((seed) => simulate({ seconds: SECONDS, seed, ...setup() }).requests);

const inSurge = (requests: Request[]) => requests.filter(({ sentAt }) => sentAt >= SURGE_AT);
const served = (requests: Request[]) => requests.filter(({ outcome }) => outcome === 'served');
const refused = (requests: Request[]) => requests.filter(({ outcome }) => outcome === 'refused');
const where = (requests: Request[], wanted: Partial<Request>) =>
  requests.filter((request) => Object.entries(wanted).every(([field, value]) => request[field] === value));
const shareServed = (requests: Request[], wanted: Partial<Request>) =>
  served(where(requests, wanted)).length / where(requests, wanted).length;
const goodput = (requests: Request[], capacity: number) =>
  served(inSurge(requests)).length / (capacity * SURGE_SECONDS);

const one = (route: Route, rest: Partial<Scenario> = {}) => ({ routes: { route }, ...rest });

// prettier-ignore
const OVERLOADS: [string, number, number, Setup][] = [
  ['CPU-bound handlers', 200, 0.9, () => one({ perSecond: surge(200), cpuMs: 5 })],
  ['a new connection for each request', 200, 0.9, () => one({ perSecond: surge(200), cpuMs: 5 }, { newConnections: true })],
  ['requests that are costly to read', 180, 0.75, () => one({ perSecond: surge(180), cpuMs: 5 }, { overheadMs: 0.25 })],
  ['CPU time after a quick call', 200, 0.85, () => one({ perSecond: surge(200), dependency: unbounded(2), cpuAfterMs: 5 })],
  ['a pool', 500, 0.95, () => one({ perSecond: surge(500), dependency: pool(10)(around(20)) })],
  ['a pool with uneven calls', 500, 0.95, () => one({ perSecond: surge(500), dependency: pool(10)(exponential(20)) })],
  ['a small pool', 80, 0.95, () => one({ perSecond: surge(80), dependency: pool(2)(around(25)) })],
  ['a large pool', 800, 0.95, () => one({ perSecond: surge(800), dependency: pool(40)(around(50)) })],
  ['a pool that is overloaded from the start', 200, 0.95, () => one({ perSecond: 600, dependency: pool(10)(around(50)) })],
];

describe('at three times capacity', () => {
  it.each(OVERLOADS)('keeps working, and serves critical requests, with %s', (_, capacity, least, setup) => {
    for (const requests of runs(setup)) {
      expect(goodput(requests, capacity)).toBeGreaterThanOrEqual(least);
      expect(shareServed(inSurge(requests), { priority: 'critical' })).toBeGreaterThanOrEqual(0.99);
    }
  });

  it.each([OVERLOADS[0], OVERLOADS[4]])('collapses without it, with %s', (_, capacity, _least, setup) => {
    const { requests } = simulate({ seconds: SECONDS, ...setup(), isProtected: false });
    expect(goodput(requests, capacity)).toBeLessThan(0.2);
  });

  const mixed = (rest: Partial<Scenario> = {}) => {
    const database = pool(10);
    const routes = {
      cheap: { perSecond: surge(500), dependency: database(around(10)) },
      costly: { perSecond: surge(50), dependency: database(around(100)) },
      cached: { perSecond: 200, dependency: unbounded(around(3)) },
      slow: { perSecond: 50, dependency: unbounded(around(300)) },
    };
    return { routes, ...rest };
  };

  it('fills a pool with cheap and costly routes, and holds no route that does not use it', () => {
    for (const requests of runs(mixed).map(inSurge)) {
      const busyMs =
        served(where(requests, { route: 'cheap' })).length * 10 +
        served(where(requests, { route: 'costly' })).length * 100;
      expect(busyMs / (10 * SURGE_SECONDS * 1000)).toBeGreaterThanOrEqual(0.9);
      expect(shareServed(requests, { priority: 'critical' })).toBeGreaterThanOrEqual(0.99);
      for (const route of ['cached', 'slow']) expect(shareServed(requests, { route })).toBe(1);
    }
  });

  it('does not take a pause for a sign that those routes use it', () => {
    for (const requests of runs(() => mixed({ pause: { at: 6000, ms: 150 } }))) {
      for (const route of ['cached', 'slow'])
        expect(shareServed(requests, { route })).toBeGreaterThanOrEqual(0.99);
    }
  });

  it.each<[string, Dependency]>([
    ['now and then very slow', unbounded((_, random) => (random() < 0.1 ? 800 : 3))],
    ['uneven', unbounded(exponential(100))],
  ])('does not hold a route that is %s by nature', (_, dependency) => {
    const setup = () => ({
      routes: {
        orders: { perSecond: surge(200), dependency: pool(4)(around(20)) },
        other: { perSecond: 100, dependency },
      },
    });
    for (const requests of runs(setup)) expect(refused(where(requests, { route: 'other' }))).toHaveLength(0);
  });

  // The queue shows only in the answers, so by then it may be longer than the clients' patience.
  it('has a slow pool in hand within two seconds', () => {
    for (const requests of runs(() => one({ perSecond: surge(100), dependency: pool(10)(around(100)) }))) {
      const later = requests.filter(({ sentAt }) => sentAt >= SURGE_AT + 2000);
      expect(goodput(requests, 100)).toBeGreaterThanOrEqual(0.95);
      expect(shareServed(later, { priority: 'critical' })).toBe(1);
    }
  });

  it('finds the queue of a route that answers most calls from a cache', () => {
    const setup = () => one({ perSecond: surge(333), dependency: cached(0.7, pool(10)(around(100))) });
    for (const requests of runs(setup)) expect(goodput(requests, 333)).toBeGreaterThanOrEqual(0.9);
  });

  it('keeps a pool working when it is the pool that slows', () => {
    for (const requests of runs(() =>
      one({ perSecond: 300, dependency: pool(10)(around(step(15, SURGE_AT, 100))) }),
    )) {
      expect(goodput(requests, 100)).toBeGreaterThanOrEqual(0.85);
    }
  });

  it('limits each load group by its own dependency', () => {
    const setup = () => ({
      routes: {
        orders: { perSecond: surge(500), dependency: pool(10)(around(20)) },
        search: { perSecond: surge(50), dependency: pool(5)(around(100)), group: 'search' },
      },
    });
    for (const requests of runs(setup)) {
      expect(goodput(where(requests, { route: 'orders' }), 500)).toBeGreaterThanOrEqual(0.95);
      expect(goodput(where(requests, { route: 'search' }), 50)).toBeGreaterThanOrEqual(0.9);
    }
  });

  it.each([OVERLOADS[0], OVERLOADS[4]])(
    'refuses low requests first, with %s',
    (_, _capacity, _least, setup) => {
      for (const requests of runs(() => ({ ...setup(), lowShare: 0.75 })).map(inSurge)) {
        expect(shareServed(requests, { priority: 'normal' })).toBeGreaterThanOrEqual(0.99);
        expect(shareServed(requests, { priority: 'low' })).toBeLessThan(0.2);
      }
    },
  );

  it('keeps working for clients who give up sooner than maxWait', () => {
    for (const requests of runs(() => one({ perSecond: surge(100), cpuMs: 10 }, { patienceMs: 200 }))) {
      expect(goodput(requests, 100)).toBeGreaterThanOrEqual(0.85);
    }
  });

  // Their shares of it may be uneven, which can leave one of them short of room for its critical requests.
  it('keeps a pool working that four replicas share', () => {
    for (const requests of runs(() =>
      one({ perSecond: surge(800), dependency: pool(16)(around(20)) }, { replicas: 4 }),
    )) {
      expect(goodput(requests, 800)).toBeGreaterThanOrEqual(0.95);
      expect(shareServed(inSurge(requests), { priority: 'critical' })).toBeGreaterThanOrEqual(0.98);
    }
  });

  it('does not let the baseline creep up in two minutes', () => {
    const setup = one({ perSecond: surge(200), dependency: pool(4)(around(20)) }, { replicas: 3 });
    const { requests } = simulate({ seconds: 120, ...setup });
    const last = served(where(requests, { priority: 'critical' })).slice(-500);
    expect(last.reduce((sum, { sentAt, endedAt }) => sum + endedAt! - sentAt, 0) / 500).toBeLessThan(130);
  });
});

describe('a slight overload', () => {
  it.each<[string, Setup]>([
    ['CPU', () => one({ perSecond: surge(200, 1.2), cpuMs: 5 })],
    ['a pool', () => one({ perSecond: surge(200, 1.2), dependency: pool(10)(exponential(50)) })],
  ])('of %s is shed too', (_, setup) => {
    for (const requests of runs(setup)) {
      expect(goodput(requests, 200)).toBeGreaterThanOrEqual(0.9);
      expect(where(requests, { outcome: 'late' }).length).toBeLessThan(requests.length / 200);
    }
  });
});

describe('it refuses nothing', () => {
  const slower =
    (latencyMs: Varying, perSecond = 200) =>
    () =>
      one(
        { perSecond, dependency: unbounded(step(around(10), SURGE_AT, latencyMs)) },
        { patienceMs: 20_000 },
      );
  const paused = (route: Route) => one(route, { pause: { at: 5000, ms: 500 } });

  // prettier-ignore
  it.each<[string, Setup]>([
    ['at 0.7 of the CPU', () => one({ perSecond: 140, cpuMs: 5 })],
    ['at 0.7 of the CPU, with new connections', () => one({ perSecond: 140, cpuMs: 5 }, { newConnections: true })],
    ['at 0.7 of a pool', () => one({ perSecond: 350, dependency: pool(10)(exponential(20)) })],
    ['at 0.7 of a small pool', () => one({ perSecond: 56, dependency: pool(2)(around(25)) })],
    ['at 0.7 of a slow pool', () => one({ perSecond: 35, dependency: pool(10)(around(200)) })],
    ['for a route that is always slow', () => one({ perSecond: 100, dependency: unbounded(around(3000)) })],
    ['for one that is slow and uneven', () => one({ perSecond: 100, dependency: unbounded(exponential(1000)) })],
    ['for one that is now and then very slow', () => one({ perSecond: 200, dependency: unbounded((_, random) => (random() < 0.05 ? 2000 : 5)) })],
    ['for one with a cache', () => one({ perSecond: 200, dependency: cached(0.7, unbounded(300)) })],
    ['when such a route gets ten times the traffic', () => one({ perSecond: step(20, SURGE_AT, 200), dependency: unbounded(around(800)) })],
    ['for a dependency that is 10 times slower at any concurrency', slower(around(100))],
    ['for one that is 30 times slower', slower(300)],
    ['for one that is 150 times slower', slower(around(1500))],
    ['for one that is slower and uneven', slower(exponential(500))],
    ['for one that is slower and little used', slower(around(400), 20)],
    ['for one pause, with CPU-bound handlers', () => paused({ perSecond: 140, cpuMs: 5 })],
    ['for one pause, with a pool', () => paused({ perSecond: 350, dependency: pool(10)(around(20)) })],
    ['for one pause, with an unbounded dependency', () => paused({ perSecond: 500, dependency: unbounded(around(100)) })],
  ])('%s', (_, setup) => {
    for (const requests of runs(() => ({ seconds: 12, patienceMs: 20_000, ...setup() }))) {
      expect(refused(requests)).toHaveLength(0);
      expect(served(requests)).toHaveLength(requests.length);
    }
  });
});

// While it slows, it looks just like a queue that other replicas are filling.
it('gives up the limit on a dependency that has slowed steadily at any concurrency', () => {
  const STEADY_AT = SURGE_AT + 3000;
  const slowing = step((now) => Math.max(10, (now - SURGE_AT) / 3), STEADY_AT, 1000);
  const route = { perSecond: 200, dependency: unbounded(around(slowing)) };
  for (const requests of runs(() => one(route, { seconds: 70, patienceMs: 20_000 }))) {
    expect(refused(requests).filter(({ sentAt }) => sentAt > STEADY_AT + 45_000)).toHaveLength(0);
  }
});

describe('when the load ends', () => {
  const ENDS_AT = 8000;
  const passing = (capacity: number): Varying => step(surge(capacity, 4), ENDS_AT, 0.7 * capacity);

  it.each<[string, () => Route]>([
    ['the CPU', () => ({ perSecond: passing(200), cpuMs: 5 })],
    ['a pool', () => ({ perSecond: passing(500), dependency: pool(10)(exponential(20)) })],
    ['a slow pool', () => ({ perSecond: passing(100), dependency: pool(10)(around(100)) })],
    [
      'a dependency that hung',
      () => ({ perSecond: 100, dependency: unbounded(step(10, SURGE_AT, step(1e9, ENDS_AT, 10))) }),
    ],
  ])('on %s, it stops refusing within two seconds', (_, route) => {
    for (const requests of runs(() => one(route(), { seconds: 14 }))) {
      expect(refused(requests).length).toBeGreaterThan(100);
      expect(Math.max(...refused(requests).map(({ endedAt }) => endedAt!))).toBeLessThan(ENDS_AT + 2000);
    }
  });

  it('tries a dependency that hung often enough, though other routes have nearly all the requests', () => {
    const hung = unbounded(step(10, 4000, step(1e9, ENDS_AT, 10)));
    const routes = { hung: { perSecond: 12, dependency: hung }, busy: { perSecond: 1000 } };
    for (const seed of [1, 2, 3, 4, 5, 6]) {
      const refusedAt = refused(simulate({ seconds: 12, seed, routes }).requests).map(
        ({ endedAt }) => endedAt!,
      );
      expect(refusedAt).not.toHaveLength(0);
      expect(Math.max(...refusedAt)).toBeLessThan(ENDS_AT + 500);
    }
  });

  it('lifts the limit', () => {
    const statsAfter = (seconds: number) =>
      simulate(
        one(
          { perSecond: passing(500), dependency: pool(10)(around(20)) },
          { seconds, patienceMs: 500 },
        ) as Scenario,
      ).stats;
    expect(statsAfter(7)).toMatchObject({
      shedding: true,
      reason: 'latency',
      limits: { default: expect.any(Number) },
    });
    expect(statsAfter(14)).toEqual(expect.objectContaining({ shedding: false, limits: {} }));
  });
});
