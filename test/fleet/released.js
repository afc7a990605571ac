// Version 1.1 of the package, built from this repository's history.
import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, mkdirSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';

const COMMIT = '164fbf3';

const root = fileURLToPath(new URL('../..', import.meta.url));
const folder = `${root}build/released-${COMMIT}`;

/** Gives the package's folder, where 'nestjs-limit' resolves to that version. It is built once, and kept. */
export function buildReleased() {
  if (existsSync(`${folder}/dist/esm/dashboard/page-files.js`)) return folder;
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder, { recursive: true });
  execFileSync('tar', ['-x', '-C', folder], { input: archive() });
  // Its types were checked against the dependencies of its day.
  const tsc = createRequire(import.meta.url).resolve('typescript/bin/tsc');
  const options = ['-p', 'libs/limit/tsconfig.lib.json', '--noCheck', '--declaration', 'false'];
  execFileSync(process.execPath, [tsc, ...options], { cwd: folder, stdio: 'inherit' });
  for (const part of ['page', 'page-files.js'])
    cpSync(`${folder}/libs/limit/src/dashboard/${part}`, `${folder}/dist/esm/dashboard/${part}`, {
      recursive: true,
    });
  return folder;
}

function archive() {
  const paths = ['package.json', 'tsconfig.json', 'libs'];
  try {
    return execFileSync('git', ['archive', COMMIT, ...paths], {
      cwd: root,
      maxBuffer: 2 ** 26,
      stdio: 'pipe',
    });
  } catch (cause) {
    throw new Error(`This test needs commit ${COMMIT}. In a shallow clone, run git fetch --unshallow.`, {
      cause,
    });
  }
}
