// Installs the packed library outside the checkout, as its users do. Run by `npm run test:package`.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { cpSync, existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, before, describe, it } from 'node:test';
import { pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { brokenLinksAmong, pages, samplesOf } from '../support/markdown.js';
import { startRedis } from '../../harness/redis-server.js';

const { peerDependenciesMeta } = JSON.parse(readFileSync('package.json', 'utf8'));
const scratch = mkdtempSync(join(tmpdir(), 'nestjs-limit-package-'));

// Nothing of the checkout may reach an app, and `npm run` puts its node_modules/.bin on PATH.
const PATH = process.env.PATH.replaceAll(/[^:]*node_modules\/\.bin:/g, '');

async function npm(args, { cwd, env } = {}) {
  const options = { cwd, env: { ...process.env, PATH, ...env }, timeout: 900_000 };
  const { stdout } = await promisify(execFile)('npm', args, options).catch((error) => {
    throw new Error(error.message + error.stdout);
  });
  return stdout;
}

/** Makes an app of the README's first example, with the library installed from `source`. */
async function installApp(template, source) {
  const cwd = mkdtempSync(join(scratch, `${template}-`));
  cpSync(`test/package/apps/${template}`, cwd, { recursive: true });
  cpSync('test/package/apps/shared', join(cwd, 'src'), { recursive: true });
  writeFileSync(join(cwd, 'src/example.ts'), samplesOf('README.md')[0].code);
  await npm(['install', '--no-audit', '--prefer-offline', source], { cwd });
  return cwd;
}

const optionalPeersIn = (cwd) =>
  Object.keys(peerDependenciesMeta).filter((peer) => existsSync(join(cwd, 'node_modules', peer)));

/** What an entry point cannot load without. The others ask for their peers only when they are used. */
const NEEDS = {
  'nestjs-limit/otel': '@opentelemetry/api',
};

async function checkEntryPointsWithoutPeers(cwd) {
  assert.deepEqual(optionalPeersIn(cwd), []);
  cpSync('test/package/entry-points.mjs', join(cwd, 'entry-points.mjs'));
  const { stdout } = await promisify(execFile)(process.execPath, ['entry-points.mjs'], { cwd });
  for (const [entry, { esm, cjs }] of Object.entries(JSON.parse(stdout))) {
    assert.deepEqual(cjs, esm, entry);
    if (entry in NEEDS) assert.equal(esm, NEEDS[entry]);
    else assert.ok(Array.isArray(esm) && esm.length > 0, `${entry}: ${String(esm)}`);
  }
}

void describe('the package', { concurrency: 2 }, () => {
  let tarball, files;

  before(async () => {
    const [packed] = JSON.parse(await npm(['pack', '--json', '--silent', '--pack-destination', scratch]));
    tarball = join(scratch, packed.filename);
    files = packed.files.map(({ path }) => path);
  });
  after(() => rmSync(scratch, { recursive: true, force: true }));

  void it('installs from a git URL', async () => {
    const cwd = await installApp('nest12', `git+${pathToFileURL('.').href}`);
    assert.ok(existsSync(join(cwd, 'node_modules/nestjs-limit/docs/guard.md')));
    await checkEntryPointsWithoutPeers(cwd);
    await npm(['test'], { cwd });
  });

  void it('runs on Nest 10 as CommonJS with node10 resolution and no optional peer', async () => {
    const cwd = await installApp('nest10', tarball);
    await checkEntryPointsWithoutPeers(cwd);
    await npm(['test'], { cwd });
  });

  void it('runs on Nest 11 as CommonJS under Jest, with ioredis 5', async (test) => {
    const cwd = await installApp('nest11', tarball);
    const redis = await startRedis();
    test.after(() => redis.stop());
    await npm(['test'], { cwd, env: { REDIS_URL: redis.url } });
  });

  void it('runs on Nest 12 as ESM, compiled by SWC, with no optional peer', async () => {
    const cwd = await installApp('nest12', tarball);
    await checkEntryPointsWithoutPeers(cwd);
    await npm(['test'], { cwd });
  });

  // Fetched here, as an install from git also installs every devDependency.
  void it('passes publint', () =>
    npm(['exec', '--yes', '--', 'publint@0.3', '--strict', tarball], { cwd: scratch }));

  void it('has types that resolve in every mode', () =>
    npm(['exec', '--yes', '--', '@arethetypeswrong/cli@0.18', tarball], { cwd: scratch }));

  void it('holds the whole manual, with links that work there', () => {
    assert.deepEqual(
      pages().filter((page) => !files.includes(page)),
      [],
    );
    assert.deepEqual(brokenLinksAmong(files), []);
  });

  void it('holds the build, the README, the changelog and the licence besides, and no test', () => {
    const others = files.filter((path) => !/^(dist|docs)\//.test(path));
    assert.deepEqual(others.toSorted(), ['CHANGELOG.md', 'LICENSE', 'README.md', 'package.json']);
    assert.deepEqual(
      files.filter((path) => /\.spec\.|\.map$|tsbuildinfo/.test(path)),
      [],
    );
  });
});
