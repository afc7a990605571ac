import { spawnSync } from 'node:child_process';
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import ts from 'typescript';
import { blocksOf, brokenLinksAmong, linksOf, pages, proseOf, samplesOf } from './support/markdown.js';

// Inside the package's folder, 'nestjs-limit' resolves through its own `exports` to the build.
const folder = 'build/samples';
const compilerOptions = {
  module: 'nodenext',
  target: 'es2023',
  types: ['node'],
  strict: true,
  isolatedModules: true,
  moduleDetection: 'force',
  experimentalDecorators: true,
  emitDecoratorMetadata: true,
  skipLibCheck: true,
  noEmit: true,
};

const manual = readdirSync('docs', { recursive: true, withFileTypes: true })
  .filter((entry) => entry.isFile())
  .map(({ parentPath, name }) => `${parentPath}/${name}`);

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

  it('hold no code that escapes that check', () => {
    const escapes = ({ language, code }) =>
      /^(js|javascript|[cm][jt]s|[jt]sx|typescript|ts\W.*)?$/i.test(language) ||
      /@ts-(ignore|nocheck)/.test(code);
    const places = pages().flatMap((page) =>
      blocksOf(page)
        .filter(escapes)
        .map(({ line }) => `${page}:${line}`),
    );

    expect(places).toEqual([]);
  });

  it('keep within 22,000 words outside their samples', () => {
    const words = pages().flatMap((page) => proseOf(page).match(/[^\s|]*[\p{L}\d][^\s|]*/gu));

    expect(words.length).toBeLessThanOrEqual(22_000);
  });

  it('name everything that the package exports', () => {
    const entries = Object.values<any>(JSON.parse(readFileSync('package.json', 'utf8')).exports);
    const files = entries.flatMap((entry) => entry.import?.types ?? []);
    const program = ts.createProgram(files, { module: ts.ModuleKind.NodeNext, noLib: true, types: [] });
    const checker = program.getTypeChecker();
    const exported = files.flatMap((file) =>
      checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(file)!)!),
    );
    const words = new Set(pages().flatMap((page) => readFileSync(page, 'utf8').split(/\W+/)));

    expect(exported.length).toBeGreaterThan(100);
    expect(exported.map(({ name }) => name).filter((name) => !words.has(name))).toEqual([]);
  });

  it('give each guide a sample', () => {
    const guides = pages().filter((page) => page.startsWith('docs/guides/'));

    expect(guides).not.toEqual([]);
    expect(guides.filter((guide) => samplesOf(guide).length === 0)).toEqual([]);
  });

  it('link only to files and headings that the package holds', () => {
    expect(brokenLinksAmong(['README.md', 'CHANGELOG.md', 'LICENSE', ...manual])).toEqual([]);
  });

  it('leave no page or picture without a link to it', () => {
    const linked = pages().flatMap((page) =>
      linksOf(page).flatMap(({ file }) => (file === page ? [] : file)),
    );

    expect(manual.filter((file) => !linked.includes(file))).toEqual([]);
  });
});
