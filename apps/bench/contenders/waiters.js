// Callers queue on one key and come back as soon as they are served, so `inFlight` of them are always waiting.
import assert from 'node:assert/strict';
import { startLimiter } from '../library.js';
import { traffic } from '../traffic.js';

const PER_MS = 50;

export async function start(_name, load) {
  const limiter = await startLimiter({
    algorithm: 'leaky-bucket',
    rate: `${PER_MS * 1000}/s`,
    maxWait: '1 min',
  });
  const queue = { call: (key) => limiter.take(key), passed: (decision) => decision.allowed };
  const { turn, counts } = traffic(queue, ['queue'], load);

  return {
    async turn(ms) {
      const began = performance.now();
      const calls = await turn(ms);
      // Timers are good to a millisecond at each end.
      assert.ok(calls <= (performance.now() - began + 2) * PER_MS, 'calls left faster than the rate');
      return calls;
    },
    check: () => assert.equal(counts.passes, counts.calls, 'calls admitted'),
  };
}
