import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { pages, samplesOf } from './support/markdown.js';

// Inside the package's folder, 'nestjs-limit' resolves through its own `exports` to the build.
const folder = 'build/samples';
const compilerOptions = {
  module: 'nodenext',
  target: 'es2023',
  types: ['node'],
  strict: true,
  isolatedModules: true,
  experimentalDecorators: true,
  emitDecoratorMetadata: true,
  skipLibCheck: true,
  noEmit: true,
};

const withoutCode = (page) => readFileSync(page, 'utf8').replace(/^```.*?^```/gms, '');
const anchorsOf = (page) =>
  [...withoutCode(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );

describe('the README and the manual', () => {
  it('hold only samples that type-check against the built package', () => {
    rmSync(folder, { recursive: true, force: true });
    mkdirSync(folder, { recursive: true });
    writeFileSync(`${folder}/tsconfig.json`, JSON.stringify({ compilerOptions }));
    for (const page of pages()) {
      // The blank lines make an error's line number that of the page.
      for (const { line, code } of samplesOf(page)) {
        writeFileSync(`${folder}/${page.replaceAll('/', '-')}.${line}.ts`, '\n'.repeat(line) + code);
      }
    }

    const { stdout, status } = spawnSync('npx', ['tsc', '-p', folder], { encoding: 'utf8' });

    expect(stdout).toBe('');
    expect(status).toBe(0);
  });

  it('link only to files and headings that exist', () => {
    const broken = pages().flatMap((page) =>
      [...withoutCode(page).matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g)]
        .filter(([, path, anchor]) => {
          const target = path ? join(dirname(page), path) : page;
          return !existsSync(target) || (anchor && !anchorsOf(target).includes(anchor));
        })
        .map(([link]) => `${page}: ${link}`),
    );

    expect(broken).toEqual([]);
  });
});
