import assert from 'node:assert/strict';
import { startLimiter } from '../library.js';
import { OURS } from '../rows/kinds.js';
import { allowance, contend } from './limiter.js';

export async function start(name, load) {
  const trackKeys = name === OURS;
  const limiter = await startLimiter({ ...allowance(load.limit), trackKeys });
  const { turn, check } = await contend(
    {
      call: (key) => limiter.take(key),
      passed: (decision) => decision.allowed,
      remaining: (decision) => decision.remaining,
    },
    load,
  );
  return {
    turn,
    async check() {
      await check();
      if (trackKeys) assert.equal((await limiter.top({ by: 'calls' })).length, 10, 'keys listed');
    },
  };
}
