import { randomUUID } from 'node:crypto';
import { NestFactory } from '@nestjs/core';
import {
  type Breaker,
  CircuitBreakers,
  LimitEvents,
  LimitModule,
  LimitStorage,
  RateLimiters,
} from 'nestjs-limit';
import { RedisStorage } from 'nestjs-limit/redis';
import { eventually } from '../support/eventually.js';
import { startRedis } from '../support/redis.js';

export type Replica = Awaited<ReturnType<typeof startReplica>>;
type Caller = ReturnType<typeof callerOf>;
type Reporting = { breaker: Pick<Breaker, 'fleetStats'> };

/** What the apps of this test have logged as warnings, but for their circuits' transitions. */
export const warnings: string[] = [];
const logger = {
  log() {},
  error() {},
  warn: (text) => text.startsWith('Circuit ') || warnings.push(text),
};

const running = new Set<{ close(): Promise<void> }>();
export let namespace = '';

/** The name of a key or a channel in this test's namespace. */
export const named = (name: string) => `limit:${namespace}:1:${name}`;

/** Gives each test a namespace of its own, and closes its apps. */
export function useReplicas() {
  beforeEach(() => {
    namespace = randomUUID();
    warnings.length = 0;
  });
  afterEach(() => Promise.all([...running].map((replica) => replica.close())));
}

/** The same, with one Redis for the file. */
export function useRedis() {
  const redis = {} as Awaited<ReturnType<typeof startRedis>>;
  beforeAll(async () => void Object.assign(redis, await startRedis()));
  useReplicas();
  afterAll(() => redis.stop());
  return redis;
}

function callerOf(breaker: Breaker) {
  /** Gives `'ok'`, `'failed'`, or the code of a refusal. */
  const call = (work: () => unknown) =>
    breaker.execute(work).then(
      () => 'ok',
      (error) => error.code ?? 'failed',
    );
  const repeat = async (times: number, work) => {
    let outcome;
    for (let i = 0; i < times; i++) outcome = await call(work);
    return outcome;
  };

  return {
    breaker,
    call,
    succeed: (times = 1) => repeat(times, () => 'fine'),
    fail: (times = 1, error: unknown = new Error('down')) => repeat(times, () => Promise.reject(error)),
    /** Calls until one is let through, and leaves that one running until it is told how to end. */
    async hold() {
      let end;
      let outcome;
      await eventually(
        () =>
          new Promise((decided) => {
            outcome = call(() => new Promise((resolve) => decided((end = resolve))));
            void outcome.then(() => decided(false));
          }),
      );
      const finish = (result) => (end(result), outcome);
      return {
        succeed: () => finish('fine'),
        fail: (error: object = new Error('down')) => finish(Promise.reject(error)),
      };
    },
    /** Milliseconds until it would probe, as a refusal tells them. */
    retryAfterMs: () => breaker.execute(() => 0).catch((error) => error.retryAfterMs),
  };
}

/**
 * An app with the breaker `payments`. The storage's timeout is long, so that
 * a busy machine is not taken for an outage.
 */
export async function startReplica(connection, payments = {}, settings: any = {}) {
  const { timeout = '10s', namespace: own = namespace, heartbeat, testClock, ...options } = settings;
  const module = LimitModule.forRoot({
    storage: Object.assign(new RedisStorage(connection, { namespace: own, timeout, heartbeat }), {
      testClock,
    }),
    ...options,
    breakers: { payments: { minimumCalls: 3, openFor: '1h', ...payments }, ...options.breakers },
  });
  const app = await NestFactory.createApplicationContext(module, { logger, abortOnError: false });
  const breaker = app.get(CircuitBreakers).get('payments');
  const storage = app.get(LimitStorage);
  const events: string[] = [];
  app
    .get(LimitEvents)
    .breakers$.subscribe(({ to, reason, scope }) => events.push(`${to} ${reason} ${scope}`));

  const replica = {
    ...callerOf(breaker),
    storage,
    events,
    breakers: app.get(CircuitBreakers),
    limiters: app.get(RateLimiters),
    /** The same calls, on the circuit of one key. */
    forKey: (key: string) => callerOf(app.get(CircuitBreakers).get('payments', key)),
    async close() {
      running.delete(replica);
      await app.close();
    },
  };
  running.add(replica);
  return replica;
}

export const startReplicas = (count: number, ...settings: Parameters<typeof startReplica>) =>
  Promise.all(Array.from({ length: count }, () => startReplica(...settings)));

/** The same with `sharedKeys`, once each of them listens for news of keys. */
export async function startSharingKeys(count: number, redis, payments = {}, settings = {}) {
  const replicas = await startReplicas(
    count,
    redis.url,
    { sharedKeys: true, window: '1h', ...payments },
    settings,
  );
  await allReach(replicas);
  await eventually(async () => (await redis.call('PUBSUB', 'NUMSUB', named('keys')))[1] >= count);
  return replicas;
}

/** An error that asks its caller to wait. */
export const askingFor = (seconds: number) =>
  Object.assign(new Error('slow down'), { status: 429, headers: { 'retry-after': String(seconds) } });

export const statesOf = (replicas: Caller[]) => replicas.map(({ breaker }) => breaker.state);

export const allBecome = (replicas: Caller[], state: string) =>
  eventually(() => expect(statesOf(replicas)).toEqual(replicas.map(() => state)), { interval: 5 });

/** Waits until each replica knows that it has Redis, or that it has none. */
export const allReach = (replicas: Replica[], isReachable = true) =>
  eventually(() => replicas.every(({ storage }) => storage.fleet!.reachable === isReachable));

/** Has each replica report, and then read the record, so that what has not happened by now never will. */
export async function settle(replicas: Reporting[]) {
  for (const { breaker } of [...replicas, ...replicas]) await breaker.fleetStats();
}

/** Opens the fleet's circuit with three failures, which no replica could do alone. */
export async function openTogether(replicas: Caller[]) {
  await replicas[0].fail(2);
  await replicas[1].fail();
  await allBecome(replicas, 'open');
}

/** Makes a user of Redis with these rights, and gives its URL. `ACL DELUSER` then cuts its replicas off. */
export async function userWith(redis, name: string, rules = '~* &* +@all') {
  await redis.call('ACL', 'SETUSER', name, 'reset', 'on', '>secret', ...rules.split(' '));
  return `redis://${name}:secret@${redis.host}:${redis.port}`;
}

export async function recordIn(redis) {
  return JSON.parse(await redis.call('HGET', named('{board}'), 'circuit:payments'));
}

/** Writes an entry of the shared state as another replica would. */
export async function post(redis, field: string, entry: string | object) {
  const text = typeof entry === 'string' ? entry : JSON.stringify(entry);
  await redis.call('HSET', named('{board}'), field, text, 'version', randomUUID());
  await redis.call('PUBLISH', named('board'), field);
}

/** Brings the next probe nearer, in place of a wait. */
export async function skipAhead(redis, replicas: Reporting[], ms: number) {
  const record = await recordIn(redis);
  await post(redis, 'circuit:payments', { ...record, probeAt: record.probeAt - ms });
  await settle(replicas);
}

/** The record of one key, and the way to change it as if time had passed. */
export function keyIn(redis, key: string, breaker = 'payments', nameOf = named) {
  const [hash, field] = [nameOf('{board}:keys'), `circuit:${JSON.stringify([breaker, key])}`];
  const record = async () => JSON.parse(await redis.call('HGET', hash, field));
  async function age(ms: number) {
    const old = await record();
    const text = JSON.stringify({ ...old, probeAt: old.probeAt - ms, expiresAt: old.expiresAt - ms });
    await redis.call('HSET', hash, field, text, 'version', randomUUID());
    await redis.call('PUBLISH', nameOf('keys'), field);
  }
  return { record, age };
}

/** A counter of Redis's `INFO`, such as `total_net_output_bytes:` or `evalsha:calls=`. */
export const counterOf = async (redis, name: string) =>
  Number(new RegExp(`${name}(\\d+)`).exec(await redis.call('INFO', 'everything'))?.[1] ?? 0);
