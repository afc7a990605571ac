// npm run soak -- [--duration 10min] [--seed 1] [--verbose]
import { createHash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import ms from 'ms';
import { startFleet } from '../fleet/fleet.js';
import { bot, sendTraffic, shoppers } from '../fleet/traffic.js';
import {
  checkAdmissions,
  checkAnswers,
  checkCircuits,
  checkGrowth,
  checkOutages,
  seconds,
} from './checks.js';
import { visitDashboard } from './dashboard.js';
import { inflict, plan, tracksOf } from './faults.js';
import { report } from './report.js';

const { duration, seed, verbose } = parseArgs({
  options: {
    duration: { type: 'string', default: '10min' },
    seed: { type: 'string', default: '1' },
    verbose: { type: 'boolean' },
  },
}).values;
const durationMs = duration && ms(duration);
if (!(durationMs >= 60_000)) {
  console.error(`--duration is "${duration}": give a minute or more, such as 90s or 10min.`);
  process.exit(2);
}

/** Numbers from 0 up to 1 that depend only on the seed and the purpose. */
function randomFor(purpose) {
  let draws = 0;
  return () => createHash('sha256').update(`${seed} ${purpose} ${draws++}`).digest().readUInt32BE() / 2 ** 32;
}

const say = (text, at = performance.now()) => console.log(`${seconds(at).padStart(8)}  ${text}`);

const record = { durationMs, requests: [], outages: [], openings: [], samples: [] };
// Tells a starved machine from a library that hangs.
let longestStallMs = 0;

function endOutage(replica, at) {
  const outage = record.outages.findLast((each) => each.replica === replica);
  if (outage) outage.to ??= at;
}

const fleet = await startFleet({
  args: ['--expose-gc', fileURLToPath(new URL('replica.js', import.meta.url))],
  onLine: ({ name }, line) => verbose && say(`  ${name}  ${line}`),
  onMessage({ name: replica }, { storage, opened, usage, stallMs = 0 }) {
    const at = performance.now();
    if (storage === 'down') record.outages.push({ replica, from: at });
    if (storage === 'up') endOutage(replica, at);
    if (opened) record.openings.push({ replica, partner: opened, at });
    longestStallMs = Math.max(longestStallMs, stallMs);
    if (usage && replica === 'replica 1') record.samples.push(usage);
  },
});
record.replicas = fleet.replicas.map(({ name }) => name);
const redisInfo = await fleet.redis.call('INFO', 'server');

say(`Soaking for ${duration} with seed ${seed}`);
const ending = new AbortController();
const traffic = sendTraffic({
  replicas: fleet.replicas,
  streams: [...shoppers(randomFor('clients')), bot('POST /orders', 40)],
  signal: ending.signal,
  onResult: (request) => record.requests.push(request),
});
const visits = visitDashboard(fleet.replicas[0], ending.signal);
const tracks = tracksOf(fleet).map((track) =>
  inflict(plan(track, randomFor(track.target), durationMs), ({ name, lastsMs, replica }, at) => {
    say(lastsMs ? `${name} for ${seconds(lastsMs)}` : name, at);
    endOutage(replica, at);
  }),
);
await Promise.all([sleep(durationMs), ...tracks]);
ending.abort();
await traffic;
record.requests.push(...(await visits));
record.faults = (await Promise.all(tracks)).flat();
for (const replica of record.replicas) endOutage(replica, performance.now());
await fleet.stop();

const checks = [checkAnswers, checkAdmissions, checkOutages, checkCircuits, checkGrowth].map((check) =>
  check(record),
);
console.log(
  `\n${await report({ seed, duration, redisInfo, longestStallMs, faults: record.faults, checks })}`,
);

const problems = checks.map((check) => check.problems);
if (problems.flat().length > 0) {
  const shown = problems.flatMap((all) => (verbose ? all : all.slice(0, 5)));
  console.log(`Failed. Problems (${shown.length} of ${problems.flat().length}):\n${shown.join('\n')}`);
  process.exitCode = 1;
} else console.log('Passed.');
