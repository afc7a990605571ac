import { execFileSync } from 'node:child_process';
import { parseArgs } from 'node:util';
import { format } from 'prettier';
import { startPostgres } from '../../harness/postgres-server.js';
import { serverProgram } from '../../harness/programs.js';
import { startRedis } from '../../harness/redis-server.js';
import { readGauge, takeTurns } from './measure.js';
import { hotSpots, profileFlags } from './profile.js';
import { conditions, report } from './report.js';
import { save, writeDocs } from './results.js';
import { gauges, growths, OURS, races, surges } from './rows.js';
import { rideSurges } from './surge.js';

const kinds = { races, growths, gauges, surges };
const METHODS = { races: takeTurns, growths: takeTurns, gauges: readGauge, surges: rideSurges };
const rows = Object.values(kinds).flat();

const USAGE = `Usage: npm run bench -- [area or row ...] [options]

  --turns N     turns for each contender (21)
  --turn-ms N   length of a turn (150)
  --cpu-prof    run only nestjs-limit, save its CPU profiles, and show their hot spots and Redis's commandstats
  --write       save these rows in apps/bench/results, and rewrite the manual's tables and charts from all saved rows

Rows (the area is the part before the slash):
${rows.map(({ id, work }) => `  ${id.padEnd(20)}${work}`).join('\n')}`;

const { values: options, positionals: wanted } = parseArgs({
  allowPositionals: true,
  options: {
    turns: { type: 'string', default: '21' },
    'turn-ms': { type: 'string', default: '150' },
    'cpu-prof': { type: 'boolean' },
    write: { type: 'boolean' },
    help: { type: 'boolean' },
  },
});
const [turns, turnMs, profiling] = [Number(options.turns), Number(options['turn-ms']), options['cpu-prof']];

function quit(message, code = 1) {
  console.error(message);
  process.exit(code);
}

const matches = ({ id }, word) => id === word || id.startsWith(`${word}/`);
const unknown = wanted.find((word) => !rows.some((row) => matches(row, word)));
if (options.help) quit(USAGE, 0);
if (unknown !== undefined) quit(`There is no area or row "${unknown}".\n\n${USAGE}`);
if (![turns, turnMs].every((n) => Number.isInteger(n) && n > 0))
  quit('--turns and --turn-ms take whole numbers above 0.');
if (options.write && profiling) quit('--write cannot go with --cpu-prof, which runs no peer.');

const chosen = rows.filter((row) => wanted.length === 0 || wanted.some((word) => matches(row, word)));

/** Runs the method, on a new PostgreSQL if the row needs one. Its commits wait for the disk, as in production. */
async function withServer(method, row, run) {
  if (!row.entrants[0].load?.onPostgres) return method(row, run);
  const postgres = await startPostgres({ settings: { fsync: 'on' } });
  const entrants = row.entrants.map((each) => ({
    ...each,
    load: { ...each.load, postgresUrl: postgres.url },
  }));
  return method({ ...row, entrants }, run).finally(() => postgres.stop());
}

async function measure(row, method, redis, run) {
  process.stderr.write(`[${chosen.indexOf(row) + 1}/${chosen.length}] ${row.id} `);
  await redis.call('FLUSHALL');
  await redis.call('CONFIG', 'RESETSTAT');
  const entrants = row.entrants.filter(({ name }) => name === OURS || !profiling);
  const result = {
    ...row,
    entrants: await withServer(method, { ...row, entrants }, run),
    conditions: conditions(method === takeTurns ? run : { ...run, turns: undefined }),
  };
  process.stderr.write('\n');
  if (options.write) await save(result);
  if (profiling) {
    for (const entrant of entrants) console.log(hotSpots(row, entrant));
    const stats = await redis.call('INFO', 'commandstats');
    if (stats.includes('cmdstat_eval')) console.log(stats);
  }
  return result;
}

const redis = await startRedis();
try {
  const run = {
    turns,
    turnMs,
    redisUrl: redis.url,
    redisVersion: /redis_version:(\S+)/.exec(await redis.call('INFO', 'server'))[1],
    postgresVersion: /\d+\.\d+/.exec(execFileSync(serverProgram('postgres'), ['--version']))[0],
    nodeFlags: profiling ? profileFlags : () => [],
    onTurn: () => process.stderr.write('.'),
  };
  const results = {};
  for (const [kind, method] of Object.entries(METHODS)) {
    results[kind] = [];
    for (const row of kinds[kind].filter((each) => chosen.includes(each))) {
      results[kind].push(await measure(row, method, redis, run));
    }
  }
  if (!profiling) console.log(`\n${await format(report(results), { parser: 'markdown' })}`);
  if (options.write) await writeDocs(kinds);
} finally {
  await redis.stop();
}
