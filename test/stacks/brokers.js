// Message brokers on loopback, from Debian's packages.
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { startChild } from '../../harness/child.js';
import { eventually } from '../../harness/eventually.js';
import { findProgram } from '../../harness/programs.js';
import { freePort } from '../../harness/free-port.js';

const HOST = '127.0.0.1';
/** The git-ignored folder that the packages are unpacked into. Installing them would take root, and start a service. */
const ROOT = resolve('.brokers');
const LIBRARIES = join(ROOT, 'usr/lib');
const RABBITMQ = join(LIBRARIES, 'rabbitmq/bin/rabbitmq-server');

export function installBrokers() {
  const [apt, done] = [join(ROOT, 'apt'), join(ROOT, 'done')];
  if (existsSync(done)) return;
  if (!findProgram('apt-get'))
    throw new Error('These tests take RabbitMQ and kcat from apt-get, which is missing.');
  console.log('Unpacking rabbitmq-server and kcat into .brokers/.');
  rmSync(ROOT, { recursive: true, force: true });
  for (const name of ['lists', 'archives']) mkdirSync(join(apt, name, 'partial'), { recursive: true });

  const settings = [
    '-o',
    `Dir::State::Lists=${apt}/lists`,
    '-o',
    `Dir::Cache=${apt}`,
    '-o',
    'Debug::NoLocking=true',
  ];
  const aptGet = (line) => execFileSync('apt-get', ['-qq', ...settings, ...line.split(' ')]);
  aptGet('update');
  aptGet('install --download-only --reinstall --no-install-recommends rabbitmq-server kcat');
  for (const name of readdirSync(join(apt, 'archives')).filter((name) => name.endsWith('.deb')))
    execFileSync('dpkg-deb', ['--extract', join(apt, 'archives', name), ROOT]);

  // Erlang is here only if the machine has none, and its script names the place where it expects to be.
  const erl = join(LIBRARIES, 'erlang/bin/erl');
  if (existsSync(erl))
    writeFileSync(erl, readFileSync(erl, 'utf8').replaceAll('=/usr/lib/', `="${LIBRARIES}"/`));
  rmSync(apt, { recursive: true });
  writeFileSync(done, '');
}

/** Finds the unpacked programs and libraries before the machine's own. */
const searchPaths = () => ({
  PATH: `${ROOT}/usr/bin:${process.env.PATH}`,
  ERL_LIBS: join(LIBRARIES, 'erlang/lib'),
  LD_LIBRARY_PATH: readdirSync(LIBRARIES)
    .filter((name) => name.includes('-linux-'))
    .map((name) => join(LIBRARIES, name))
    .join(':'),
});

export async function startRabbitMq() {
  const [port, nodePort, epmdPort] = [await freePort(), await freePort(), await freePort()];
  const folder = mkdtempSync(join(tmpdir(), 'nestjs-limit-rabbitmq-'));
  writeFileSync(join(folder, 'rabbitmq.conf'), `listeners.tcp.only = ${HOST}:${port}\n`);
  const env = {
    ...searchPaths(),
    HOME: folder,
    ERL_EPMD_ADDRESS: HOST,
    ERL_EPMD_PORT: epmdPort,
    // With this the script becomes the server, so that ending the child ends it.
    RABBITMQ_ALLOW_INPUT: 'true',
    RABBITMQ_NODENAME: 'test@localhost',
    RABBITMQ_DIST_PORT: nodePort,
    RABBITMQ_CONFIG_FILE: join(folder, 'rabbitmq.conf'),
    RABBITMQ_ENABLED_PLUGINS_FILE: join(folder, 'plugins'),
    RABBITMQ_MNESIA_BASE: folder,
    RABBITMQ_LOG_BASE: folder,
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: '-noinput -kernel inet_dist_use_interface {127,0,0,1}',
  };
  // Erlang would otherwise start a name server that outlives the test.
  const epmd = await startChild('epmd', [], { env, stdio: 'ignore' });
  const server = await startChild(RABBITMQ, [], { env, cwd: folder, stdio: 'ignore', leftovers: [folder] });
  await eventually(() => probe(port), { timeout: 120_000, interval: 200 });
  return {
    url: `amqp://${HOST}:${port}`,
    async stop() {
      await Promise.all([server.end(), epmd.end()]);
      rmSync(folder, { recursive: true, force: true });
    },
  };
}

async function probe(port) {
  const socket = connect(port, HOST);
  await once(socket, 'connect').finally(() => socket.destroy());
}

/** Debian has no Kafka. This is librdkafka's test broker, which speaks its protocol, consumer groups included. */
export async function startKafka() {
  const args = ['-P', '-t', 'unused', '-b', HOST, '-X', 'test.mock.num.brokers=1', '-d', 'mock'];
  const child = await startChild('kcat', args, { env: searchPaths(), stdio: ['pipe', 'ignore', 'pipe'] });
  let address;
  child.stderr.on('data', (text) => (address ??= /127\.0\.0\.1:\d+/.exec(text)?.[0]));
  await eventually(() => address !== undefined);
  return { address, stop: () => child.end() };
}
