// Single figures, each taken in a fresh process that was started with --expose-gc.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { setFlagsFromString } from 'node:v8';
import { Redis } from 'ioredis';
import { breakers } from './contenders/breakers.js';
import { fill } from './contenders/limiter.js';
import { limiters } from './contenders/memory.js';
import { redisStorage, startLimiter } from './library.js';
import { addresses } from './traffic.js';

export * from './fleet-probes.js';

const MILLION = 1_000_000;
const LIMIT = 10;

function liveBytes() {
  // The second collection finishes freeing the array buffers that the first found dead.
  globalThis.gc();
  globalThis.gc();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}

/** Clears away the set-up's garbage. Other threads finish that, and would take the core from the work that follows. */
async function tidyUp() {
  liveBytes();
  await sleep(500);
}

/** The longest gap, in ms, between the ticks of a 1 ms timer during `work`. `lessCollector` takes its pauses out. */
async function longestHold(work, { lessCollector }) {
  const pauses = [];
  const collections = new PerformanceObserver((list) => pauses.push(...list.getEntries()));
  if (lessCollector) {
    // Node reports no step of incremental marking, so all marking is moved into the pauses.
    setFlagsFromString('--no-incremental-marking');
    collections.observe({ type: 'gc' });
  }
  const ticks = [performance.now()];
  const ticker = setInterval(() => ticks.push(performance.now()), 1);
  await work();
  await sleep(5);
  clearInterval(ticker);
  collections.disconnect();

  const gaps = ticks.slice(1).map((tick, i) => tick - ticks[i]);
  for (const { startTime, duration } of pauses)
    gaps[ticks.findLastIndex((tick) => tick <= startTime)] -= duration;
  return gaps.reduce((a, b) => Math.max(a, b));
}

const callsSeen = async (limiter, key) => LIMIT - 1 - limiter.remaining(await limiter.call(key));

export async function bytesPerKey(name) {
  const keys = addresses(MILLION);
  const limiter = await limiters[name](LIMIT);
  const empty = liveBytes();
  await fill(limiter, keys);
  const full = liveBytes();
  assert.equal(await callsSeen(limiter, keys[0]), 1, 'the first key is remembered');
  return (full - empty) / MILLION;
}

export async function fillHold(name, load) {
  const keys = addresses(MILLION);
  const limiter = await limiters[name](LIMIT);
  await tidyUp();
  return longestHold(() => fill(limiter, keys), load);
}

export async function evictionHold(name, load) {
  const keys = addresses(2.5 * MILLION);
  const [first, later] = [keys.slice(0, MILLION), keys.slice(MILLION)];
  const limiter = await limiters[name](LIMIT);
  await fill(limiter, first);
  await tidyUp();
  const hold = await longestHold(() => fill(limiter, later), load);
  assert.equal(await callsSeen(limiter, later.at(-1)), 1, 'the newest key is remembered');
  assert.equal(await callsSeen(limiter, first[0]), 0, 'the oldest key is forgotten');
  return hold;
}

export async function sweepHold(_, load) {
  const refillMs = 8000;
  const keys = addresses(MILLION);
  const limiter = await startLimiter({ rate: `1/${refillMs}ms` });
  const empty = liveBytes();
  await fill({ call: (key) => limiter.take(key) }, keys);
  const full = liveBytes();
  assert.equal((await limiter.peek(keys[0])).allowed, false, 'no key is refilled before all are stored');

  // A sweep shows only in the memory that it frees. Measuring that holds the loop, so it is done between watches.
  let hold = await longestHold(() => sleep(refillMs), load);
  for (let watches = 0; liveBytes() - empty > (full - empty) / 10; watches++) {
    assert.ok(watches < 20, 'idle keys are swept within a minute');
    hold = Math.max(hold, await longestHold(() => sleep(3000), load));
  }
  assert.equal((await limiter.peek(keys[0])).allowed, true, 'a swept key is refilled');
  return hold;
}

/** The replicas are apps in this process, each with connections of its own. */
export async function sharedSlots(_, { redisUrl }) {
  const [slots, callsEach, holdMs] = [4, 40, 50];
  const limit = { maxConcurrent: slots, maxWait: '1 min' };
  const replicas = await Promise.all(
    [1, 2, 3].map(async () => startLimiter(limit, await redisStorage(redisUrl))),
  );
  let running = 0;
  async function call(limiter) {
    const { allowed, release } = await limiter.take('provider');
    assert.ok(allowed && ++running <= slots, 'calls at once');
    await sleep(holdMs);
    running--;
    await release();
  }
  const began = performance.now();
  await Promise.all(replicas.flatMap((limiter) => Array.from({ length: callsEach }, () => call(limiter))));
  return (performance.now() - began) / ((replicas.length * callsEach * holdMs) / slots);
}

/** Counts the commands inside scripts too. */
export async function chatter(name, load) {
  const { inputs, call } = await breakers[name]({ ...load, onRedis: true });
  const redis = new Redis(load.redisUrl);
  const commands = async () => Number(/total_commands_processed:(\d+)/.exec(await redis.info('stats'))[1]);
  async function trickle(rounds) {
    for (let i = 0; i < rounds; i++) await Promise.all([...inputs.map(call), sleep(100)]);
  }

  await trickle(10);
  const [before, began] = [await commands(), performance.now()];
  await trickle(30);
  return (((await commands()) - before) * 1000) / (performance.now() - began);
}
