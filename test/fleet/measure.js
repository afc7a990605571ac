// Prints the figures of docs/fleet.md. Run `npm run build` first.
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { startRedis } from '../../harness/redis-server.js';
import { askAll, callsToOpen, rush, startProcess, untilAll } from './processes.js';

const ROUNDS = 20;
const OPEN_FOR_MS = 5000;

const redis = await startRedis();
const pool = await Promise.all(Array.from({ length: 8 }, startProcess));

/** Milliseconds from the start of `act` until the last replica has the state. */
async function timeToSpread(processes, state, act) {
  const startedAt = await processes[0].ask('now');
  await act();
  await sleep(100);
  await untilAll(processes, state);
  return Math.max(...(await askAll(processes, 'changedAt'))) - startedAt;
}

async function outage(processes, shared) {
  await askAll(processes, 'start', redis.url, randomUUID(), { shared });
  const calls = await callsToOpen(processes);
  await sleep(OPEN_FOR_MS + 100);
  const probes = await rush(processes);
  const closeMs = await timeToSpread(processes, 'closed', () => askAll(processes, 'answer', true));
  const forceMs = await timeToSpread(processes, 'open', () => processes[0].ask('force', 'open'));
  return { calls, probes, closeMs, forceMs };
}

function spread(values) {
  const sorted = values.map((value) => Number(value.toFixed(1))).sort((a, b) => a - b);
  return `${sorted[0]} / ${sorted[sorted.length >> 1]} / ${sorted.at(-1)}`;
}

const table = {};
for (const count of [3, 8]) {
  for (const shared of [true, false]) {
    const rounds = [];
    while (rounds.length < (shared ? ROUNDS : 1)) rounds.push(await outage(pool.slice(0, count), shared));
    const columns = Object.keys(rounds[0]).map((name) => [name, spread(rounds.map((round) => round[name]))]);
    table[`${count} replicas, shared: ${shared}`] = Object.fromEntries(columns);
  }
}
console.log('least / median / most');
console.table(table);
await Promise.all([...pool.map((child) => child.end()), redis.stop()]);
