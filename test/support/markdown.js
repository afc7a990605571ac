import { readdirSync, readFileSync } from 'node:fs';

/** The README and the pages of the manual. */
export const pages = () => [
  'README.md',
  ...readdirSync('docs', { recursive: true, encoding: 'utf8' })
    .filter((name) => name.endsWith('.md'))
    .map((name) => `docs/${name}`),
];

/** The TypeScript blocks of a page, each with the number of its opening line. */
export function samplesOf(page) {
  const text = readFileSync(page, 'utf8');
  return [...text.matchAll(/^( *)```(?:ts|typescript)\n(.*?)^\1```/gms)].map((match) => ({
    line: text.slice(0, match.index).split('\n').length,
    code: match[2],
  }));
}
