import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

/** The README and the pages of the manual. */
export const pages = () => [
  'README.md',
  ...readdirSync('docs', { recursive: true, encoding: 'utf8' })
    .filter((name) => name.endsWith('.md'))
    .map((name) => `docs/${name}`),
];

const CODE_BLOCK = /^( *)```(.*)\n([^]*?)^\1```/gm;

/** The code blocks of a page, each with the number of its opening line. */
export function blocksOf(page) {
  const text = readFileSync(page, 'utf8');
  return [...text.matchAll(CODE_BLOCK)].map((match) => ({
    line: text.slice(0, match.index).split('\n').length,
    language: match[2],
    code: match[3],
  }));
}

/** The TypeScript blocks of a page. */
export const samplesOf = (page) => blocksOf(page).filter(({ language }) => language === 'ts');

/** A page without its code blocks. */
export const proseOf = (page) => readFileSync(page, 'utf8').replace(CODE_BLOCK, '');

const anchorsOf = (page) =>
  [...proseOf(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );

/** The links and images of a page that are not on the web. A `file` is a path from the root. */
export const linksOf = (page) =>
  [...proseOf(page).matchAll(/(?:\]\(|^\[.*\]: |\b(?:src|href)=")(?!https?:)([^\s)"#]*)#?([^\s)"]*)/gm)].map(
    ([, path, anchor]) => ({ file: path ? join(dirname(page), path) : page, anchor }),
  );

/** The links that lead to none of these files, or to no heading in it. */
export const brokenLinksAmong = (files) =>
  pages().flatMap((page) =>
    linksOf(page)
      .filter(({ file, anchor }) => !files.includes(file) || (anchor && !anchorsOf(file).includes(anchor)))
      .map(({ file, anchor }) => `${page}: ${file}${anchor && `#${anchor}`}`),
  );
