// The latest figures of every row, in a file for each area, so that the manual can be rewritten after part of a run.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { format, resolveConfig } from 'prettier';
import { chart, goodputChart } from './chart.js';
import { report } from './report.js';

const FOLDER = 'apps/bench/results';
const [PAGE, START, END] = ['docs/performance.md', '<!-- bench:start -->', '<!-- bench:end -->'];

const fileOf = ({ id }) => `${FOLDER}/${id.split('/')[0]}.json`;
const read = (file) => (existsSync(file) ? JSON.parse(readFileSync(file, 'utf8')) : {});

const writeFormatted = async (file, text) =>
  writeFileSync(file, await format(text, { ...(await resolveConfig(file)), filepath: file }));

function brief(field, value) {
  if (field === 'load' && typeof value === 'object') return undefined;
  return typeof value === 'number' ? Number(value.toPrecision(4)) : value;
}

export async function save(row) {
  const { entrants, conditions } = row;
  mkdirSync(FOLDER, { recursive: true });
  const area = { ...read(fileOf(row)), [row.id]: { entrants, conditions } };
  await writeFormatted(fileOf(row), JSON.stringify(area, brief));
}

/** Draws the charts, and replaces what stands between the page's two marks. Rows with no saved figures are left out. */
export async function writeDocs(kinds) {
  const withFigures = (rows) =>
    rows.flatMap((row) => {
      const saved = read(fileOf(row))[row.id];
      return saved ? { ...row, ...saved } : [];
    });
  const results = Object.fromEntries(Object.entries(kinds).map(([kind, rows]) => [kind, withFigures(rows)]));
  const curves = results.surges.filter(({ loads }) => loads.length > 1);

  const [before, rest = ''] = readFileSync(PAGE, 'utf8').split(START);
  const image = '![Speed of nestjs-limit as a multiple of each peer’s](performance.svg)';
  await writeFormatted(PAGE, [before, START, image, report(results), END, rest.split(END)[1]].join('\n\n'));
  if (results.races.length > 0) writeFileSync('docs/performance.svg', chart(results.races));
  if (curves.length > 0) writeFileSync('docs/overload.svg', goodputChart(curves));
}
