// The one loop that drives every contender that is called in its own process.
import { setImmediate } from 'node:timers/promises';

// A prime step visits every key once in each round, but not in the order in which they were stored.
const STRIDE = 7919;

export const addresses = (count) =>
  Array.from({ length: count }, (_, i) => [10, i >> 16, (i >> 8) & 255, i & 255].join('.'));

/**
 * `call(input)` makes one call, `passed(result)` reads its verdict, and `refused(error)` tells a thrown refusal
 * from a fault. Each of `inFlight` callers lets the event loop turn after `perTick` calls, so that timers and
 * sockets are served and paid for; calls that wait for the loop anyway need no `perTick`.
 */
export function traffic({ call, passed, refused, sync }, inputs, { inFlight, perTick }) {
  const counts = { calls: 0, passes: 0 };
  const step = STRIDE % inputs.length;
  const run = perTick ?? 1;
  let next = 0;

  async function caller(end) {
    while (performance.now() < end) {
      for (let i = 0; i < run; i++) {
        const input = inputs[next];
        next += step;
        if (next >= inputs.length) next -= inputs.length;
        try {
          if (passed(sync ? call(input) : await call(input))) counts.passes++;
        } catch (error) {
          if (!refused?.(error)) throw error;
        }
      }
      counts.calls += run;
      if (perTick) await setImmediate();
    }
  }

  /** Calls for `ms`, and gives the number of calls made. */
  async function turn(ms) {
    const before = counts.calls;
    const end = performance.now() + ms;
    await Promise.all(Array.from({ length: inFlight }, () => caller(end)));
    return counts.calls - before;
  }

  return { turn, counts };
}
