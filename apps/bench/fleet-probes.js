// Figures of a large fleet. Its replicas are apps in this process, each with connections of its own.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { CircuitBreakers, CircuitOpenException, redisStorage, startApp } from './library.js';

/** A breaker's default. Its counts grow until it is full, so the load is steady only after that. */
const WINDOW_MS = 10_000;
const CALL_EVERY_MS = 250;

const healthy = async () => 42;
const dead = () => Promise.reject(new Error('The dependency is down'));

/** Runs `measure` while every breaker of every replica gets four healthy calls a second. `spare` gets none. */
async function underLoad({ replicas, breakers, redisUrl }, measure) {
  const names = Array.from({ length: breakers }, (_, i) => `dependency-${i}`);
  const options = { breakers: Object.fromEntries([...names, 'spare'].map((name) => [name, {}])) };
  const fleet = [];
  while (fleet.length < replicas) {
    const app = await startApp({ ...options, storage: await redisStorage(redisUrl) });
    fleet.push(app.get(CircuitBreakers));
  }

  let isOver = false;
  const traffic = fleet.map(async (replica, index) => {
    const inUse = names.map((name) => replica.get(name));
    await sleep((index * CALL_EVERY_MS) / replicas);
    while (!isOver) await Promise.all([...inUse.map((each) => each.execute(healthy)), sleep(CALL_EVERY_MS)]);
  });
  await sleep(WINDOW_MS);
  const figure = await measure(fleet);
  const heard = await fleet[0].get(names.at(-1)).fleetStats();
  assert.equal(heard.replicas, replicas, 'replicas whose counts are in Redis');
  isOver = true;
  await Promise.all(traffic);
  return figure;
}

export const redisCpu = (_, load) =>
  underLoad(load, async () => {
    const redis = new Redis(load.redisUrl);
    async function cpuSeconds() {
      const info = await redis.info('cpu');
      return ['sys', 'user'].reduce((sum, kind) => sum + Number(info.match(`used_cpu_${kind}:(\\S+)`)[1]), 0);
    }
    const [before, began] = [await cpuSeconds(), performance.now()];
    await sleep(6000);
    return (100 * ((await cpuSeconds()) - before)) / ((performance.now() - began) / 1000);
  });

/** The replicas take turns to call, 10 ms apart, until all of them refuse. */
export const callsToOpen = (_, load) =>
  underLoad(load, async (fleet) => {
    const spares = fleet.map((replica) => replica.get('spare'));
    let calls = 0;
    for (let turn = 0; spares.some(({ state }) => state === 'closed'); turn++) {
      const error = await spares[turn % spares.length].execute(dead).catch((error) => error);
      if (!(error instanceof CircuitOpenException)) calls++;
      await sleep(10);
    }
    return calls;
  });
