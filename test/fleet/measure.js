// Prints the figures of docs/fleet.md: all of them, or the parts that are named. Run `npm run build` first.
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { eventually } from '../../harness/eventually.js';
import { startRedis } from '../../harness/redis-server.js';
import { askAll, callsToOpen, rush, startProcesses, untilAll } from './processes.js';

const redis = await startRedis();
const pool = await startProcesses(8);

async function start(processes, payments, options = {}) {
  await askAll(processes, 'start', redis.url, randomUUID(), payments, options);
  await sleep(100);
}

/** The least, the median and the most of each figure that `run` gives. */
async function repeat(times, run) {
  const rounds = [];
  while (rounds.length < times) rounds.push(await run());
  const spread = (name) => {
    const sorted = rounds.map((round) => Number(round[name].toFixed(1))).sort((a, b) => a - b);
    return `${sorted[0]} / ${sorted[times >> 1]} / ${sorted.at(-1)}`;
  };
  return Object.fromEntries(Object.keys(rounds[0]).map((name) => [name, spread(name)]));
}

/** Milliseconds from the start of `act` until the last replica has the state. */
async function timeToSpread(processes, state, act) {
  const startedAt = await processes[0].ask('now');
  await act();
  await sleep(100);
  await untilAll(processes, state);
  return Math.max(...(await askAll(processes, 'changedAt'))) - startedAt;
}

async function outage(payments, options) {
  const openFor = 2000;
  await start(pool, { openFor, ...payments }, options);
  const calls = await callsToOpen(pool);
  await sleep(openFor + 100);
  const probes = await rush(pool);
  const closeMs = await timeToSpread(pool, 'closed', () => askAll(pool, 'answer', true));
  const forceMs = await timeToSpread(pool, 'open', () => pool[0].ask('force', 'open'));
  return { calls, probes, closeMs, forceMs };
}

/** Two replicas call far more often than the other six, and go on failing when the outage is over. */
async function sickMinority() {
  const openFor = 250;
  await start(pool, { openFor });
  const callFor = (ms, isOver) =>
    Promise.all(
      pool.map(({ ask }, index) =>
        index < 2 ? ask('callFor', ms, 1, false) : ask('callFor', ms, 200, isOver),
      ),
    );
  await callFor((4 + 4 * Math.random()) * openFor, false);
  const healthy = (await callFor(40 * openFor, true)).slice(2);
  const total = (name) => healthy.reduce((sum, counts) => sum + counts[name], 0);
  return { percentRefused: (100 * total('refused')) / total('calls') };
}

/** What Redis holds for 1,000 dead keys, and what it is sent while every replica calls 99,000 healthy ones. */
async function manyKeys() {
  const stat = async (name) => Number((await redis.call('INFO', 'everything')).match(`${name}(\\d+)`)[1]);
  await start(pool, { sharedKeys: true, minimumCalls: 5, openFor: '1h' });
  await redis.call('FLUSHALL');
  await askAll(pool, 'callKeys', 'dead', 1000, false);
  await eventually(async () =>
    (await askAll(pool, 'onBreaker', 'openKeys')).every(({ length }) => length === 1000),
  );
  const sizes = await Promise.all(
    (await redis.call('KEYS', '*')).map((key) => redis.call('MEMORY', 'USAGE', key, 'SAMPLES', 0)),
  );
  // The reports on the dead keys go on until their windows are empty.
  await sleep(11_000);
  const [scripts, began] = [await stat('evalsha:calls='), performance.now()];
  await askAll(pool, 'callKeys', 'healthy', 99_000, true);
  const seconds = (performance.now() - began) / 1000;
  return {
    kB: sizes.reduce((sum, size) => sum + size) / 1000,
    scriptsPerReplicaSecond: ((await stat('evalsha:calls=')) - scripts) / seconds / pool.length,
    stillOpen: Math.min(...(await askAll(pool, 'onBreaker', 'openKeys')).map(({ length }) => length)),
  };
}

const host = { key: 'dead.example' };
const parts = {
  outages: async () => ({
    shared: await repeat(9, () => outage({})),
    'shared: false': await repeat(1, () => outage({ shared: false })),
    'one key, shared': await repeat(9, () => outage({ minimumCalls: 5, sharedKeys: true }, host)),
    'one key, not shared': {
      calls: await start(pool, { minimumCalls: 5 }, host).then(() => callsToOpen(pool)),
    },
  }),
  minority: async () => [await repeat(5, sickMinority)],
  keys: async () => [await manyKeys()],
};

console.log('least / median / most');
for (const name of process.argv.length > 2 ? process.argv.slice(2) : Object.keys(parts))
  console.table(await parts[name]());
await Promise.all([...pool.map((child) => child.end()), redis.stop()]);
