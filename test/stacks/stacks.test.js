// Runs `cases/` against the built package on the lowest and on a recent release of each version of Nest, with the
// packages and brokers that people use beside it. Run by `npm run test:stacks`. `npm run test:newest` runs them
// on whatever Nest is newest today instead. STACKS and CASES, as in `STACKS=nest12 CASES=kafka,events`, pick some.
import { deepEqual } from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { cpSync, readdirSync, readFileSync, rmSync, statSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { after, before, describe, it } from 'node:test';
import { promisify } from 'node:util';
import { build } from 'esbuild';
import { startPostgres } from '../../harness/postgres-server.js';
import { startRedis } from '../../harness/redis-server.js';
import { installBrokers, startKafka, startMqtt, startNats, startRabbitMq } from './brokers.js';

const EVERYWHERE = [
  'providers',
  'start-up',
  'gateways',
  'connections',
  'shedding',
  'slots',
  'shutdown',
  'rabbitmq',
];
const CASES = {
  'nest10-lowest': [...EVERYWHERE, 'peers', 'postgres', 'openapi', 'kafka'],
  nest10: [...EVERYWHERE, 'terminus', 'openapi', 'events', 'propagation'],
  'nest11-lowest': [...EVERYWHERE, 'peers', 'openapi'],
  nest11: [...EVERYWHERE, 'terminus', 'kafka', 'tracing', 'events', 'propagation'],
  'nest12-lowest': [...EVERYWHERE, 'peers', 'openapi', 'prometheus'],
  nest12: [...EVERYWHERE, 'terminus', 'kafka', 'events', 'propagation'],
};
/** It has no lock file, and is installed anew for each run. */
const NEWEST = { newest: CASES.nest12 };

const versions = process.env.STACKS?.split(',') ?? Object.keys(CASES);
const isPicked = (name) => process.env.CASES?.split(',').includes(name) ?? true;

const run = (program, args, options) =>
  promisify(execFile)(program, args, { timeout: 300_000, ...options }).catch((error) => {
    throw new Error(`${error.message}${error.stdout}It ended with ${error.signal ?? error.code}`);
  });

/** Installs a version's packages and the library, and compiles the cases beside them, where their imports find those. */
async function prepare(version) {
  const cwd = resolve('test/stacks/versions', version);
  const changedAt = (path) => statSync(join(cwd, path), { throwIfNoEntry: false })?.mtimeMs ?? 0;
  const quietly = ['--no-audit', '--ignore-scripts'];
  if (version in NEWEST) {
    rmSync(join(cwd, 'node_modules'), { recursive: true, force: true });
    await run('npm', ['install', ...quietly], { cwd });
  } else if (changedAt('node_modules/.package-lock.json') < changedAt('package-lock.json')) {
    await run('npm', ['ci', '--prefer-offline', ...quietly], { cwd });
  }
  const library = join(cwd, 'node_modules/nestjs-limit');
  rmSync(library, { recursive: true, force: true });
  for (const path of ['package.json', 'dist']) cpSync(path, join(library, path), { recursive: true });

  const isEsm = !/^nest1[01]/.test(version);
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
  let servers = [];

  before(async () => {
    installBrokers();
    servers = await Promise.all([
      startRedis(),
      startRabbitMq(),
      startKafka(),
      startNats(),
      startMqtt(),
      startPostgres(),
    ]);
  });
  after(() => Promise.all(servers.map(async (server) => server.stop())));

  for (const version of versions) {
    void it(`on ${version}`, async (test) => {
      const fileOf = await prepare(version);
      const [redis, rabbitMq, kafka, nats, mqtt, postgres] = servers;
      const env = {
        NEST: version,
        REDIS_URL: redis.url,
        RABBITMQ_URL: rabbitMq.url,
        KAFKA_BROKER: kafka.address,
        NATS_URL: nats.url,
        MQTT_URL: mqtt.url,
        POSTGRES_URL: postgres.url,
      };
      for (const name of { ...CASES, ...NEWEST }[version].filter(isPicked)) {
        await test.test(name, () => run(process.execPath, ['--test-reporter=spec', fileOf(name)], { env }));
      }
    });
  }
});
