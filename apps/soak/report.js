import { availableParallelism, cpus, loadavg } from 'node:os';
import { format } from 'prettier';
import { seconds } from './spans.js';

/** The figures of a run, as Markdown for README.md. */
export function report({ seed, duration, redisInfo, longestStallMs, faults, checks }) {
  const count = (field, value) => faults.filter((fault) => fault[field] === value).length;
  const figures = Object.assign(
    {
      'Redis frozen / killed / emptied': ['frozen', 'killed', 'emptied']
        .map((how) => count('name', `Redis ${how}`))
        .join(' / '),
      'Replicas killed': count('target', 'replica'),
      'Partners down or slow': count('target', 'partner'),
      Surges: count('target', 'load'),
    },
    ...checks.map((check) => check.figures),
    { "Longest turn of a replica's event loop": seconds(longestStallMs) },
  );

  // Valkey gives a Redis version too.
  const versionOf = (server) => new RegExp(`${server}_version:(\\S+)`, 'i').exec(redisInfo)?.[1];
  const server = ['Valkey', 'Redis'].find(versionOf);
  const lines = [
    `Seed ${seed} for ${duration}, with Node ${process.versions.node} and ${server} ${versionOf(server)}.`,
    `Machine: ${availableParallelism()} cores of ${cpus()[0].model}, at a load average of ${loadavg()[1].toFixed(1)}.`,
    '',
    '| Figure | Value |',
    '| --- | --- |',
    ...Object.entries(figures).map(([name, value]) => `| ${name} | ${value} |`),
  ];
  return format(lines.join('\n'), { parser: 'markdown' });
}
