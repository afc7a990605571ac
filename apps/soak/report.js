import { availableParallelism, cpus, loadavg } from 'node:os';
import { format } from 'prettier';
import { seconds } from './spans.js';

/** The figures of a run, as Markdown for README.md. */
export function report({ seed, duration, serverVersion, storageFaults, longestStallMs, faults, checks }) {
  const count = (field, value) => faults.filter((fault) => fault[field] === value).length;
  const figures = Object.assign(
    {
      ...Object.fromEntries(storageFaults.map(({ name }) => [name, count('name', name)])),
      'Replicas killed': count('target', 'replica'),
      'Partners down or slow': count('target', 'partner'),
      Surges: count('target', 'load'),
    },
    ...checks.map((check) => check.figures),
    { "Longest turn of a replica's event loop": seconds(longestStallMs) },
  );

  const lines = [
    `Seed ${seed} for ${duration}, with Node ${process.versions.node} and ${serverVersion}.`,
    `Machine: ${availableParallelism()} cores of ${cpus()[0].model}, at a load average of ${loadavg()[1].toFixed(1)}.`,
    '',
    '| Figure | Value |',
    '| --- | --- |',
    ...Object.entries(figures).map(([name, value]) => `| ${name} | ${value} |`),
  ];
  return format(lines.join('\n'), { parser: 'markdown' });
}
