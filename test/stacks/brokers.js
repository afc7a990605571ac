// Message brokers on loopback, from Debian's packages.
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { startChild } from '../../harness/child.js';
import { eventually } from '../../harness/eventually.js';
import { findProgram } from '../../harness/find-redis.js';
import { freePort } from '../../harness/free-port.js';

const HOST = '127.0.0.1';
/** Debian's script on PATH changes to the `rabbitmq` user. This is the one behind it. */
const RABBITMQ = '/usr/lib/rabbitmq/bin/rabbitmq-server';

export function installBrokers() {
  const missing = ['rabbitmq-server', 'kcat'].filter((name) => !findProgram(name, '/usr/sbin'));
  if (missing.length === 0) return;
  console.log(`Found no ${missing.join(' or ')}: installing with apt-get.`);
  const [program, ...first] = process.getuid() === 0 ? ['apt-get'] : ['sudo', 'apt-get'];
  const aptGet = (...args) => execFileSync(program, [...first, '-qq', '-y', ...args], { stdio: 'inherit' });
  aptGet('update');
  aptGet('install', '--no-install-recommends', ...missing);
}

export async function startRabbitMq() {
  const [port, nodePort, epmdPort] = [await freePort(), await freePort(), await freePort()];
  const folder = mkdtempSync(join(tmpdir(), 'nestjs-limit-rabbitmq-'));
  writeFileSync(join(folder, 'rabbitmq.conf'), `listeners.tcp.only = ${HOST}:${port}\n`);
  const env = {
    PATH: process.env.PATH,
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
  const child = await startChild('kcat', args, { stdio: ['pipe', 'ignore', 'pipe'] });
  let address;
  child.stderr.on('data', (text) => (address ??= /127\.0\.0\.1:\d+/.exec(text)?.[0]));
  await eventually(() => address !== undefined);
  return { address, stop: () => child.end() };
}
