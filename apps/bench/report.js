// Turns measured rows into Markdown tables.
import { readFileSync } from 'node:fs';
import { availableParallelism, cpus, platform } from 'node:os';
import { TABLE_LOAD } from './rows/overload.js';

function quantile(values, share) {
  const sorted = values.toSorted((a, b) => a - b);
  const at = (sorted.length - 1) * share;
  return sorted[Math.floor(at)] * (1 - (at % 1)) + sorted[Math.ceil(at)] * (at % 1);
}

export const median = (values) => quantile(values, 0.5);

/** The median and the quartiles of the turn-by-turn ratios. */
export function compare(rates, others) {
  const ratios = rates.map((rate, turn) => rate / others[turn]);
  return { ratio: median(ratios), low: quantile(ratios, 0.25), high: quantile(ratios, 0.75) };
}

export const number = (value) => value.toLocaleString('en', { maximumSignificantDigits: 3 });

const spread = ({ ratio, low, high }) => [`${number(ratio)}×`, `${number(low)}–${number(high)}`];

function table(head, lines) {
  if (lines.length === 0) return [];
  return [[head, head.map(() => '---'), ...lines].map((cells) => `| ${cells.join(' | ')} |`).join('\n')];
}

/** A row's name stands only on its first line. */
const under = (name, lines) => lines.map((cells, i) => [i === 0 ? name : '', ...cells]);

const raceLines = ({ work, per, entrants: [ours, ...peers] }) =>
  under(
    `${work}, per ${per}`,
    peers.map(({ label, rates }) => [
      label,
      number(median(ours.rates)),
      number(median(rates)),
      ...spread(compare(ours.rates, rates)),
    ]),
  );

const growthLines = ({ work, entrants }) =>
  under(
    work,
    entrants.map(({ label, rates }, i) => [
      label,
      number(1e9 / median(rates)),
      ...(i === 0 ? ['', ''] : spread(compare(entrants[0].rates, rates))),
    ]),
  );

const gaugeLines = ({ work, unit, entrants }) =>
  under(
    work,
    entrants.map(({ label, figures }) => [
      label,
      `${number(median(figures))} ${unit}`,
      figures.length > 1 ? `${number(Math.min(...figures))}–${number(Math.max(...figures))}` : '',
    ]),
  );

const percent = (share, digits = 0) => (share === null ? '' : `${(100 * share).toFixed(digits)}%`);

const surgeLines = ({ work, entrants }) =>
  under(
    work,
    entrants.map(({ label, points }) => {
      const { goodput, critical, others } = points.find(({ load }) => load === TABLE_LOAD) ?? points.at(-1);
      return [label, percent(goodput), percent(critical, 1), percent(others, 1)];
    }),
  );

const harmlessLines = ({ work, entrants }) =>
  under(
    work,
    entrants.map(({ label, points }) => [label, percent(points[0].served, 1)]),
  );

const SURGE_HEAD = ['At three times capacity', 'With', 'Goodput', 'Critical served', 'Other routes served'];

/** How, where and with what a row was measured, in sentences. */
export function conditions({ turns, turnMs, redisVersion, postgresVersion }) {
  const read = (path) => JSON.parse(readFileSync(new URL(path, import.meta.url), 'utf8'));
  const shared = ['@nestjs/core', 'fastify', 'ioredis', 'pg'].map((name) => [
    name,
    read(`../../node_modules/${name}/package.json`).version,
  ]);
  const versions = [...shared, ...Object.entries(read('package.json').dependencies)].map((pair) =>
    pair.join(' '),
  );
  return [
    ...(turns
      ? [
          `Each ratio is the median of ${turns} turns of ${turnMs} ms, and its spread is the middle half of them.`,
        ]
      : []),
    `Measured on ${cpus()[0].model} (${availableParallelism()} cores, ${platform()}) with Node ${process.versions.node},\n` +
      `Redis ${redisVersion} and PostgreSQL ${postgresVersion} on loopback, ${versions.join(', ')}.`,
  ];
}

export const report = ({ races, growths, gauges, surges }) =>
  [
    ...table(['Calls', 'Beside', 'Ours', 'Theirs', 'Ratio', 'Spread'], races.flatMap(raceLines)),
    ...table(['Growth', 'Size', 'CPU ns a call', 'Cost ratio', 'Spread'], growths.flatMap(growthLines)),
    ...table(['Measure', 'Of', 'Figure', 'Range'], gauges.flatMap(gaugeLines)),
    ...table(SURGE_HEAD, surges.filter((row) => !row.harmless).flatMap(surgeLines)),
    ...table(
      ['With no overload', 'With', 'Served'],
      surges.filter((row) => row.harmless).flatMap(harmlessLines),
    ),
    [...new Set([races, growths, gauges, surges].flat().flatMap((row) => row.conditions))].join('\n'),
  ].join('\n\n');
