import fc from 'fast-check';
import { limitSchema } from '../../libs/limit/src/config/limit-schema.js';
import { LimiterRegistry } from '../../libs/limit/src/limits/limiter-registry.js';
import { Receipt } from '../../libs/limit/src/limits/receipt.js';
import { Runtime } from '../../libs/limit/src/runtime.js';
import { limiterWith } from '../support/limiters.js';
import { SetClock, useStorages } from './storages.js';

// Each algorithm's promise is stated here over a log of the admitted calls, with none of the library's arithmetic.

const TODAY = Date.UTC(2026, 5, 1);
const RATES = ['1/365d', '1000/day', '7/13min', '1/2s', '3/s', '1500/s', '1000000/s'];

const total = (calls) => calls.reduce((sum, { cost }) => sum + cost, 0);

/** The most by which the calls of any stretch that ends at `at` outran the rate. */
const lead = (log, at, { count, periodMs }) =>
  Math.max(0, ...log.map((first, i) => total(log.slice(i)) - ((at - first.at) * count) / periodMs));

function inWindow(log, at, periodMs, back = 0) {
  const windowOf = (time) => Math.floor((TODAY + time) / periodMs);
  return total(log.filter((call) => windowOf(call.at) === windowOf(at) - back));
}

/** Permits by which a call that goes at `at` would overstep the limit. */
const EXCESS = {
  'token-bucket': (log, { at, cost }, { rate, burst }) => lead(log, at, rate) + cost - burst,
  'leaky-bucket': (log, { at }, { rate, burst }) => lead(log, at, rate) + 1 - burst,
  'fixed-window': (log, { at, cost }, { rate }) => inWindow(log, at, rate.periodMs) + cost - rate.count,
  'sliding-window'(log, { at, cost }, { rate: { count, periodMs } }) {
    const overlap = 1 - ((TODAY + at) % periodMs) / periodMs;
    return inWindow(log, at, periodMs) + inWindow(log, at, periodMs, 1) * overlap + cost - count;
  },
};

/** A limit, and calls whose sizes and pauses are in proportion to it, so that many pass and many do not. */
function scenarios(algorithm) {
  const call = fc.record({
    gaps: fc.oneof(
      fc.constantFrom(0, 0, 0, 0.1, 1, 5, 30),
      fc.nat(1000).map((n) => n / 997),
    ),
    size: fc.constantFrom(1, 1, 1, 1, 0, 0.1, 1 / 3, 2, 20),
  });
  const shape = fc.record({
    rate: fc.constantFrom(...RATES),
    burst: fc.constantFrom(1, 2.5, 5),
    queue: fc.constantFrom(0, 0, 3),
    warms: fc.constantFrom(false, false, algorithm === 'leaky-bucket'),
    calls: fc.array(call, { minLength: 15, maxLength: 30 }),
  });
  return shape.map(({ rate, burst, queue, warms, calls }) => {
    const { count, periodMs } = limitSchema.parse({ rate }).rate;
    const isBucket = algorithm.endsWith('bucket');
    const unit = isBucket ? 1 : count / 4;
    const gapMs = (unit * periodMs) / count;
    return {
      options: { algorithm, rate, ...(isBucket && { burst, queue }), ...(warms && { warmUp: 8 * gapMs }) },
      slack: unit * 1e-6,
      calls: calls.map(({ gaps, size }) => ({ pauseMs: gaps * gapMs, cost: size * unit })),
    };
  });
}

// A backend has the arithmetic of memory.
const { backend: _, ...storages } = useStorages();

describe.each(Object.entries(storages))('on %s', (_, makeStorage) => {
  describe.each(Object.keys(EXCESS))('a %s', (algorithm) => {
    /** Checks many scenarios. `take` gives a decision at once, with the time at which its caller would go. */
    async function always(check) {
      const clock = Object.assign(new SetClock(), { time: TODAY });
      const runtime = new Runtime(true, clock, makeStorage(clock));
      const registry = new LimiterRegistry(runtime, 'deny');
      const seen = { allowed: 0, refused: 0 };

      const property = fc.asyncProperty(scenarios(algorithm), async (scenario) => {
        clock.time = TODAY;
        const limit = registry.makeUp(`limit ${registry.snapshots().length}`, scenario.options);
        async function take(cost, key = 'a') {
          const claim = await limit.claim('take', key, cost);
          const outcome = await runtime.session.limits.run([claim], ([only]) => only);
          const { allowed, remaining, retryAfterMs, resetAfterMs } = new Receipt(claim, outcome, 0);
          seen[allowed ? 'allowed' : 'refused']++;
          const waitMs = allowed ? outcome.delayMs : claim.maxWaitMs;
          return { allowed, remaining, retryAfterMs, resetAfterMs, cost, at: clock.time - TODAY + waitMs };
        }
        await check({ ...scenario, settings: limit.settings, clock, take });
      });
      await fc.assert(property, { seed: 4, numRuns: 40, endOnFailure: true }).finally(() => runtime.stop());
      expect(Math.min(seen.allowed, seen.refused)).toBeGreaterThan(100);
    }

    it('never admits more than its limit, and refuses only what would exceed it', () =>
      always(async ({ calls, settings, slack, clock, take }) => {
        const log: unknown[] = [];
        for (const { pauseMs, cost } of calls) {
          clock.time += pauseMs;
          const call = await take(cost);
          const excess = EXCESS[algorithm](log, call, settings);
          if (call.allowed) log.push(call);
          if (call.allowed) expect(excess).toBeLessThan(slack);
          else if (!settings.warmUp) expect(excess).toBeGreaterThan(-slack);
        }
      }));

    it('treats a key that was refused as one that never asked', () =>
      always(async ({ calls, clock, take }) => {
        for (const { pauseMs, cost } of calls) {
          clock.time += pauseMs;
          const call = await take(cost, 'insistent');
          if (call.allowed) expect(await take(cost, 'polite')).toEqual(call);
        }
      }));

    it('admits a refused call after its retryAfterMs, and not a millisecond sooner', () =>
      always(async ({ calls, settings, clock, take }) => {
        for (const { pauseMs, cost } of calls) {
          clock.time += pauseMs;
          const { allowed, retryAfterMs } = await take(cost);
          const isHopeless = algorithm !== 'leaky-bucket' && cost > (settings.burst ?? settings.rate.count);
          expect(retryAfterMs === Infinity).toBe(isHopeless);
          if (allowed || isHopeless) continue;
          clock.time += retryAfterMs - 1;
          expect(await take(cost)).toMatchObject({ allowed: false, retryAfterMs: 1 });
          clock.time += 1;
          expect(await take(cost)).toMatchObject({ allowed: true });
        }
      }));
  });

  it('an override may let callers wait without end', async () => {
    const storage = makeStorage(new SetClock());
    const { limiter } = limiterWith({ rate: '1/s' }, { storage });
    await limiter.override({ maxWait: Infinity }, '1h');
    expect(limiter.limit.settings.maxWait).toBe(Infinity);
  });
});
