// Runs `cases/` against the built package on the lowest and on a recent release of each version of Nest, with the
// packages and brokers that people use beside it. Run by `npm run test:stacks`.
import { deepEqual } from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { cpSync, readdirSync, readFileSync, rmSync, statSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { after, before, describe, it } from 'node:test';
import { promisify } from 'node:util';
import { build } from 'esbuild';
import { startRedis } from '../../harness/redis-server.js';
import { installBrokers, startKafka, startRabbitMq } from './brokers.js';

const EVERYWHERE = ['providers', 'gateways', 'shedding', 'slots', 'shutdown', 'rabbitmq'];
const CASES = {
  'nest10-lowest': [...EVERYWHERE, 'peers', 'openapi', 'kafka'],
  nest10: [...EVERYWHERE, 'terminus', 'openapi'],
  'nest11-lowest': [...EVERYWHERE, 'peers', 'openapi'],
  nest11: [...EVERYWHERE, 'terminus', 'kafka', 'tracing'],
  'nest12-lowest': [...EVERYWHERE, 'peers', 'openapi', 'prometheus'],
  nest12: [...EVERYWHERE, 'terminus', 'kafka'],
};

const run = (program, args, options) =>
  promisify(execFile)(program, args, { timeout: 300_000, ...options }).catch((error) => {
    throw new Error(error.message + error.stdout);
  });

/** Installs a version's packages and the library, and compiles the cases beside them, where their imports find those. */
async function prepare(version) {
  const cwd = resolve('test/stacks/versions', version);
  const changedAt = (path) => statSync(join(cwd, path), { throwIfNoEntry: false })?.mtimeMs ?? 0;
  if (changedAt('node_modules/.package-lock.json') < changedAt('package-lock.json'))
    await run('npm', ['ci', '--no-audit', '--prefer-offline', '--ignore-scripts'], { cwd });
  const library = join(cwd, 'node_modules/nestjs-limit');
  rmSync(library, { recursive: true, force: true });
  for (const path of ['package.json', 'dist']) cpSync(path, join(library, path), { recursive: true });

  const isEsm = version.startsWith('nest12');
  const [outdir, extension] = [join(cwd, 'node_modules/.cases'), isEsm ? '.mjs' : '.cjs'];
  await build({
    entryPoints: readdirSync('test/stacks/cases').map((name) => `test/stacks/cases/${name}`),
    outdir,
    outExtension: { '.js': extension },
    format: isEsm ? 'esm' : 'cjs',
    platform: 'node',
    bundle: true,
    packages: 'external',
    keepNames: true,
    tsconfigRaw: { compilerOptions: { experimentalDecorators: true, useDefineForClassFields: false } },
  });
  return (name) => join(outdir, name + extension);
}

void it('pins the lowest version of each peer range', () => {
  const manifestOf = (folder) => JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));
  const pinsOf = (version) => Object.entries(manifestOf(`test/stacks/versions/${version}`).dependencies);
  const pinned = Object.keys(CASES).flatMap((version) => pinsOf(version).map((pin) => pin.join('@')));
  const lowest = Object.entries(manifestOf('.').peerDependencies).flatMap(([name, ranges]) =>
    ranges.split('||').map((range) => `${name}@${/[\d.]+/.exec(range)[0]}`),
  );
  // These two cannot be installed, so 12.0.1 stands for them.
  deepEqual(
    lowest.filter((peer) => !pinned.includes(peer)),
    ['@nestjs/microservices@12.0.0', '@nestjs/websockets@12.0.0'],
  );
});

void describe('the library', { concurrency: 3 }, () => {
  let redis, rabbitMq, kafka;

  before(async () => {
    installBrokers();
    [redis, rabbitMq, kafka] = await Promise.all([startRedis(), startRabbitMq(), startKafka()]);
  });
  after(() => Promise.all([redis, rabbitMq, kafka].map(async (server) => server?.stop())));

  for (const [version, names] of Object.entries(CASES)) {
    void it(`on ${version}`, async (test) => {
      const fileOf = await prepare(version);
      const env = {
        NEST: version,
        REDIS_URL: redis.url,
        RABBITMQ_URL: rabbitMq.url,
        KAFKA_BROKER: kafka.address,
      };
      for (const name of names) {
        await test.test(name, () => run(process.execPath, ['--test-reporter=spec', fileOf(name)], { env }));
      }
    });
  }
});
