import { after, describe } from 'node:test';
import { Redis } from 'ioredis';
import kafkajs from 'kafkajs';
import { createErrorFromCode } from 'kafkajs/src/protocol/error.js';
import { createClient } from 'redis';
import { freePort } from '../../harness/free-port.js';
import { startRedis } from '../../harness/redis-server.js';
import { host } from './servers.js';
import { counts, ignores } from './verdicts.js';

const server = await startRedis();
const ioredis = new Redis(server.url);
const nodeRedis = await createClient({ url: server.url }).connect();
await ioredis.set('name', 'Ann');
after(async () => {
  await Promise.all([ioredis.quit(), nodeRedis.close()]);
  await server.stop();
});

function judgesCommands(send) {
  const run = (command) => send(command.split(' '));
  async function writeAfter(change, undo) {
    await run(change);
    await run('set name Bob').finally(() => run(undo));
  }
  ignores([
    ['a key of another type', /WRONGTYPE/, () => run('lpush name x')],
    ['text for a number', /not an integer/, () => run('incr name')],
    ['a bad expiry', /invalid expire time/, () => run('set name Ann ex -1')],
    ['a place off the globe', /longitude/, () => run('geoadd places 999 999 home')],
    ['a malformed range', /min or max/, () => run('zcount scores a b')],
    ['a malformed stream id', /stream ID/, () => run('xrange events a b')],
    ['a missing key', /no such key/, () => run('rename nobody somebody')],
    ['a missing argument', /wrong number/, () => run('mget')],
  ]);
  counts([
    ['full memory', /OOM/, () => writeAfter('config set maxmemory 1', 'config set maxmemory 0')],
    [
      'too few replicas',
      /NOREPLICAS/,
      () => writeAfter('config set min-replicas-to-write 1', 'config set min-replicas-to-write 0'),
    ],
  ]);
}

void describe('ioredis', () => judgesCommands((command) => ioredis.call(...command)));
void describe('node-redis', () => judgesCommands((command) => nodeRedis.sendCommand(command)));

// There is no broker here: these errors come from the function by which kafkajs decodes a broker's error code.
void describe('kafkajs', () => {
  const { Kafka, KafkaJSNumberOfRetriesExceeded, logLevel } = kafkajs;
  const refuse = (code) => () => Promise.reject(createErrorFromCode(code));
  ignores([
    ['a message that is too large', /MESSAGE_TOO_LARGE/, refuse(10)],
    ['a malformed topic', /INVALID_TOPIC_EXCEPTION/, refuse(17)],
    ['a forbidden topic', /TOPIC_AUTHORIZATION_FAILED/, refuse(29)],
    ['an invalid record', /INVALID_RECORD/, refuse(87)],
  ]);
  counts([
    ["no leader, whose code is gRPC's NOT_FOUND", /LEADER_NOT_AVAILABLE/, refuse(5)],
    [
      'too few replicas, after its retries',
      /NOT_ENOUGH_REPLICAS/,
      () => Promise.reject(new KafkaJSNumberOfRetriesExceeded(createErrorFromCode(19), {})),
    ],
    [
      'a refused connection',
      /ECONNREFUSED/,
      async () => {
        const brokers = [`${host}:${await freePort()}`];
        await new Kafka({ brokers, retry: { retries: 0 }, logLevel: logLevel.NOTHING }).admin().connect();
      },
    ],
  ]);
});
