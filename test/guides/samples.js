// Runs the samples of a page of the manual, word for word.
import { mkdirSync, writeFileSync } from 'node:fs';
import { basename, resolve } from 'node:path';
import { samplesOf } from '../support/markdown.js';

/** Compiles each sample as Nest's CLI would, and gives the files. Within build/, 'nestjs-limit' resolves to this package. */
export async function compileSamples(page) {
  const { default: ts } = await import('typescript');
  const compilerOptions = {
    module: 'esnext',
    target: 'es2023',
    experimentalDecorators: true,
    emitDecoratorMetadata: true,
  };
  mkdirSync('build/guides', { recursive: true });
  return samplesOf(page).map(({ line, code }) => {
    const file = resolve(`build/guides/${basename(page)}.${line}.js`);
    writeFileSync(file, ts.transpileModule(code, { compilerOptions }).outputText);
    return file;
  });
}

/** Loads the files in order. What one of them only `declare`s comes from `given`, or from the exports of an earlier one. */
export async function loadSamples(files, given = {}) {
  const exported = {};
  for (const file of files) {
    Object.assign(globalThis, given, exported);
    Object.assign(exported, await import(file));
  }
  return exported;
}
