import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { format } from 'prettier';
import { startRedis } from '../../harness/redis-server.js';
import { chart } from './chart.js';
import { readGauge, takeTurns } from './measure.js';
import { hotSpots, profileFlags } from './profile.js';
import { report } from './report.js';
import { gauges, growths, OURS, races } from './rows.js';

const rows = [...races, ...growths, ...gauges];

const USAGE = `Usage: npm run bench -- [area or row ...] [options]

  --turns N     turns for each contender (21)
  --turn-ms N   length of a turn (150)
  --cpu-prof    run only nestjs-limit, save its CPU profiles, and show their hot spots and Redis's commandstats
  --write       put the tables and the chart of a whole run in docs/performance.md and docs/performance.svg

Rows (the area is the part before the slash):
${rows.map(({ id, work }) => `  ${id.padEnd(17)}${work}`).join('\n')}`;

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
if (options.write && (wanted.length > 0 || profiling)) quit('--write needs a whole run without --cpu-prof.');

const chosen = rows.filter((row) => wanted.length === 0 || wanted.some((word) => matches(row, word)));

async function measure(group, method, redis, run) {
  const results = [];
  for (const row of group.filter((each) => chosen.includes(each))) {
    process.stderr.write(`[${chosen.indexOf(row) + 1}/${chosen.length}] ${row.id} `);
    await redis.call('FLUSHALL');
    await redis.call('CONFIG', 'RESETSTAT');
    const entrants = row.entrants.filter(({ name }) => name === OURS || !profiling);
    results.push({ ...row, entrants: await method({ ...row, entrants }, run) });
    process.stderr.write('\n');
    if (!profiling) continue;
    for (const entrant of entrants) console.log(hotSpots(row, entrant));
    const stats = await redis.call('INFO', 'commandstats');
    if (stats.includes('cmdstat_eval')) console.log(stats);
  }
  return results;
}

/** Replaces what stands between the page's two marks, and leaves its prose alone. */
async function writeDocs(tables, svg) {
  const [page, start, end] = ['docs/performance.md', '<!-- bench:start -->', '<!-- bench:end -->'];
  mkdirSync('docs', { recursive: true });
  const [before, rest = ''] = readFileSync(page, { encoding: 'utf8', flag: 'a+' }).split(start);
  const image = '![Speed of nestjs-limit as a multiple of each peer’s](performance.svg)';
  const text = [before, start, image, tables, end, rest.split(end)[1]].join('\n\n');
  writeFileSync(page, await format(text, { parser: 'markdown' }));
  writeFileSync('docs/performance.svg', svg);
}

const redis = await startRedis();
try {
  const run = {
    turns,
    turnMs,
    redisUrl: redis.url,
    redisVersion: /redis_version:(\S+)/.exec(await redis.call('INFO', 'server'))[1],
    nodeFlags: profiling ? profileFlags : () => [],
    onTurn: () => process.stderr.write('.'),
  };
  const results = {
    races: await measure(races, takeTurns, redis, run),
    growths: await measure(growths, takeTurns, redis, run),
    gauges: await measure(gauges, readGauge, redis, run),
  };
  const tables = report(results, run);
  if (!profiling) console.log(`\n${await format(tables, { parser: 'markdown' })}`);
  if (options.write) await writeDocs(tables, chart(results.races));
} finally {
  await redis.stop();
}
