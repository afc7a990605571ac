// npm run soak -- [--storage redis] [--duration 10min] [--seed 1] [--verbose]
import { createHash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import ms from 'ms';
import { startFleet } from '../fleet/fleet.js';
import { checkAdmissions, checkAnswers, checkCircuits, checkGrowth, checkOutages } from './checks.js';
import { visitDashboard } from './dashboard.js';
import { inflict, plan, tracksOf } from './faults.js';
import { checkChain } from './features/chain.js';
import { checkQuotas } from './features/quotas.js';
import { checkSharedKeys } from './features/shared-keys.js';
import { checkShedding } from './features/shedding.js';
import { checkSlots } from './features/slots.js';
import { report } from './report.js';
import { seconds } from './spans.js';
import { STORAGES } from './storages.js';
import { Workload } from './workload.js';

const CHECKS = [
  checkAnswers,
  checkAdmissions,
  checkOutages,
  checkCircuits,
  checkQuotas,
  checkSlots,
  checkSharedKeys,
  checkShedding,
  checkChain,
  checkGrowth,
];

const options = parseArgs({
  options: {
    storage: { type: 'string', default: 'redis' },
    duration: { type: 'string', default: '10min' },
    seed: { type: 'string', default: '1' },
    verbose: { type: 'boolean' },
  },
}).values;
const { duration, seed, verbose } = options;
const durationMs = duration && ms(duration);
if (!(durationMs >= 60_000)) refuse('duration', 'a minute or more, such as 90s or 10min');
if (!Object.hasOwn(STORAGES, options.storage)) refuse('storage', Object.keys(STORAGES).join(' or '));
const { start, variable, faults, version, sharesCircuits } = STORAGES[options.storage];

function refuse(option, wanted) {
  console.error(`--${option} is "${options[option]}": give ${wanted}.`);
  process.exit(2);
}

/** Numbers from 0 up to 1 that depend only on the seed and the purpose. */
function randomFor(purpose) {
  let draws = 0;
  return () => createHash('sha256').update(`${seed} ${purpose} ${draws++}`).digest().readUInt32BE() / 2 ** 32;
}

const say = (text, at = performance.now()) => console.log(`${seconds(at).padStart(8)}  ${text}`);

const record = {
  durationMs,
  sharesCircuits,
  requests: [],
  outages: [],
  openings: [],
  samples: [],
  holds: [],
  audits: [],
  endStates: [],
};
// Tells a starved machine from a library that hangs.
let longestStallMs = 0;

const ending = new AbortController();

function endOutage(replica, at) {
  const outage = record.outages.findLast((each) => each.replica === replica);
  if (outage) outage.to ??= at;
}

/** From the clock that all processes share to this one's. */
const clockOffsetMs = performance.now() - Number(process.hrtime.bigint()) / 1e6;
process.env.BILLED_FROM = new Date(Date.now() - ms('1d')).toISOString();

const server = await start();
const [serverVersion, storageFaults] = [await version(server), faults(server)];
const fleet = await startFleet({
  // Whatever the shell has set must not choose the storage.
  variables: { REDIS_URL: undefined, DATABASE_URL: undefined, [variable]: server.url },
  args: ['--expose-gc', fileURLToPath(new URL('replica.js', import.meta.url))],
  onLine: ({ name }, line) => verbose && say(`  ${name}  ${line}`),
  onMessage({ name: replica }, { storage, opened, held, usage, stallMs = 0 }) {
    const at = performance.now();
    if (storage === 'down') record.outages.push({ replica, from: at });
    if (storage === 'up') endOutage(replica, at);
    if (opened) record.openings.push({ replica, partner: opened, at });
    if (held) record.holds.push({ ...held, from: held.from + clockOffsetMs, to: held.to + clockOffsetMs });
    longestStallMs = Math.max(longestStallMs, stallMs);
    if (usage && replica === 'replica 1' && !ending.signal.aborted) record.samples.push(usage);
  },
});
record.replicas = fleet.replicas.map(({ name }) => name);

say(`Soaking on ${serverVersion} for ${duration} with seed ${seed}`);
record.startedAt = performance.now();
const workload = new Workload(fleet.replicas, record);
workload.start(randomFor('clients'));
const visits = visitDashboard(fleet.replicas[0], ending.signal);
const tracks = tracksOf(fleet, storageFaults, workload).map((track) =>
  inflict(plan(track, randomFor(track.target), durationMs), ({ name, lastsMs, replica }, at) => {
    say(lastsMs ? `${name} for ${seconds(lastsMs)}` : name, at);
    endOutage(replica, at);
  }),
);
await Promise.all([sleep(durationMs), ...tracks]);
ending.abort();
await workload.stop();
record.requests.push(...(await visits));
record.faults = (await Promise.all(tracks)).flat();
for (const replica of record.replicas) endOutage(replica, performance.now());
await fleet.stop();
await server.stop();

const checks = CHECKS.map((check) => check(record));
console.log(
  `\n${await report({ seed, duration, serverVersion, storageFaults, longestStallMs, faults: record.faults, checks })}`,
);

const problems = checks.map((check) => check.problems);
if (problems.flat().length > 0) {
  const shown = problems.flatMap((all) => (verbose ? all : all.slice(0, 5)));
  console.log(`Failed. Problems (${shown.length} of ${problems.flat().length}):\n${shown.join('\n')}`);
  process.exitCode = 1;
} else console.log('Passed.');
