// What the limiters in memory and on Redis share. Each grants `limit` calls to a key and gives none back within
// a run, so the right verdicts and balances are known exactly; one that `forgets` sooner is asked about a new key.
import assert from 'node:assert/strict';
import { startLimiter } from '../library.js';
import { addresses, traffic } from '../traffic.js';

export const HOUR = 3_600_000;

export const allowance = (limit) => ({ rate: '1/hour', burst: limit });

export async function ours(limit, storage) {
  const limiter = await startLimiter(allowance(limit), storage);
  return {
    call: (key) => limiter.take(key),
    passed: (decision) => decision.allowed,
    remaining: (decision) => decision.remaining,
  };
}

export const flexible = (limiter) => ({
  call: (key) => limiter.consume(key),
  passed: () => true,
  refused: (thrown) => thrown.remainingPoints === 0,
  remaining: (result) => result.remainingPoints,
});

/** Makes one call for each key, a hundred in each turn of the event loop. */
export async function fill({ call }, keys) {
  for (let i = 0; i < keys.length; i += 100) {
    await Promise.all(keys.slice(i, i + 100).map((key) => call(key)));
    await new Promise(setImmediate);
  }
}

export async function contend(limiter, load) {
  const keys = addresses(load.keys);
  await fill(limiter, keys);
  const { turn, counts } = traffic(limiter, keys, load);

  async function check() {
    assert.equal(counts.passes, Math.min(counts.calls, keys.length * (load.limit - 1)), 'calls admitted');
    // The first key has had the fill's call and one in each round.
    const [key, spent] = limiter.forgets
      ? ['unused', 0]
      : [keys[0], 1 + Math.ceil(counts.calls / keys.length)];
    if (spent >= load.limit) return;
    assert.equal(limiter.remaining(await limiter.call(key)), load.limit - spent - 1, 'balance of a key');
  }

  return { turn, check };
}
