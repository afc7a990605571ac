// What start-up asks of a Redis that is there. One that is absent passes.
import { show } from '../log.js';
import type { Connection } from './connection/connection.js';
import type { RedisError } from './connection/redis-error.js';
import { Script } from './connection/script.js';

/** The commands that the test write leaves out. A proxy may have no PUBLISH, which is no mistake. */
const USE_EVERY_COMMAND = new Script(`
  redis.call('HSET', KEYS[1], 'field', '')
  redis.call('PEXPIRE', KEYS[1], 1000)
  redis.call('PTTL', KEYS[1])
  redis.call('HGET', KEYS[1], 'field')
  redis.call('HGETALL', KEYS[1])
  redis.call('HDEL', KEYS[1], 'field')
  return redis.pcall('PUBLISH', KEYS[1], '')`);

/** In a script, as that gets through a proxy to each server behind it. */
const READ_POLICY = new Script(`
  local memory = redis.call('INFO', 'memory')
  return { memory:match('maxmemory:(%d+)') or '', memory:match('maxmemory_policy:(%S+)') or '' }`);

const onEachServer = (connection: Connection, script: Script): Promise<PromiseSettledResult<unknown>[]> =>
  Promise.allSettled(
    connection.keysOnAllServers().map((key) => connection.run({ script, keys: [key], isSentWhole: true })),
  );

const errorsOf = (results: PromiseSettledResult<unknown>[]): RedisError[] =>
  results.flatMap((result) => (result.status === 'rejected' ? [result.reason] : []));

/** Rejects if Redis turns down the credentials, the address or a command. */
export async function checkAccess(connection: Connection): Promise<void> {
  const { pubSub } = connection;
  const [results] = await Promise.all([onEachServer(connection, USE_EVERY_COMMAND), pubSub.settled()]);
  const errors = [connection.outage, ...errorsOf(results), pubSub.line?.outage];
  const mistake = errors.find((error) => error?.isMistake);
  if (!mistake) return;
  throw new Error(
    `RedisStorage cannot work as it is set up. ${mistake.message}. ` +
      "Check the connection's address and credentials, and the user's permissions against docs/redis.md",
  );
}

/** Rejects if Redis may drop the counts of a calendar window. */
export async function checkEviction(connection: Connection, limit: string): Promise<void> {
  const results = await onEachServer(connection, READ_POLICY);
  const answers = results.flatMap((each) => (each.status === 'fulfilled' ? [each.value as string[]] : []));
  const [, policy] =
    answers.find(([bytes, name]) => Number(bytes) > 0 && name && name !== 'noeviction') ?? [];
  if (policy) {
    throw new Error(
      `The calendar window ${show(limit)} can lose its counts, as Redis has a maxmemory and evicts by ${policy}. ` +
        "Set Redis's maxmemory-policy to noeviction, or accept the risk with `allowEviction: true` on RedisStorage",
    );
  }
  const isUnknown = answers.flat().includes('') || errorsOf(results).some(({ reply }) => reply);
  if (!isUnknown || connection.outage) return;
  connection.warnings.once(
    `Redis does not show its eviction policy (INFO memory). If it evicts, the calendar window ${show(limit)} can ` +
      'lose its counts. Allow the user +info, or set `allowEviction: true` on RedisStorage',
  );
}
