// Message brokers on loopback, from Debian's packages and, as Debian has no RabbitMQ 4, conda-forge's.
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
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
const RABBITMQ = join(ROOT, 'rabbitmq');

export function installBrokers() {
  for (const { tool, name, install } of [
    { tool: 'apt-get', name: 'debian', install: fromDebian },
    { tool: 'micromamba', name: 'rabbitmq', install: fromCondaForge },
  ]) {
    const done = join(ROOT, `${name}.done`);
    if (existsSync(done)) continue;
    if (!findProgram(tool)) throw new Error(`These tests take their brokers from ${tool}, which is missing.`);
    console.log(`Unpacking brokers into .brokers/ with ${tool}.`);
    install();
    writeFileSync(done, '');
  }
}

function fromCondaForge() {
  rmSync(RABBITMQ, { recursive: true, force: true });
  const source = ['--override-channels', '--channel', 'conda-forge'];
  execFileSync('micromamba', [
    'create',
    '--yes',
    '--quiet',
    '--prefix',
    RABBITMQ,
    ...source,
    'rabbitmq-server=4',
  ]);
}

function fromDebian() {
  const apt = join(ROOT, 'apt');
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
  aptGet('install --download-only --reinstall --no-install-recommends kcat nats-server mosquitto');
  for (const name of readdirSync(join(apt, 'archives')).filter((name) => name.endsWith('.deb')))
    execFileSync('dpkg-deb', ['--extract', join(apt, 'archives', name), ROOT]);
  rmSync(apt, { recursive: true });
}

/** Finds the unpacked programs and libraries before the machine's own. */
const searchPaths = () => ({
  PATH: `${ROOT}/usr/bin:${ROOT}/usr/sbin:${process.env.PATH}`,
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
    PATH: `${RABBITMQ}/bin:${process.env.PATH}`,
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
  const server = await startChild(join(RABBITMQ, 'lib/rabbitmq/sbin/rabbitmq-server'), [], {
    env,
    cwd: folder,
    stdio: 'ignore',
    leftovers: [folder],
  });
  await eventually(() => probe(port), { timeout: 120_000, interval: 200 });
  return {
    url: `amqp://${HOST}:${port}`,
    async stop() {
      await Promise.all([server.end(), epmd.end()]);
      rmSync(folder, { recursive: true, force: true });
    },
  };
}

export const startNats = () => startServer('nats', 'nats-server', (port) => ['-a', HOST, '-p', port]);
/** With no configuration it listens on loopback only. */
export const startMqtt = () => startServer('mqtt', 'mosquitto', (port) => ['-p', port]);

async function startServer(scheme, program, argsFor) {
  const port = await freePort();
  const child = await startChild(program, argsFor(String(port)), { env: searchPaths(), stdio: 'ignore' });
  await eventually(() => probe(port));
  return { url: `${scheme}://${HOST}:${port}`, stop: () => child.end() };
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
