import { gauge, growth, hold, local, race } from './kinds.js';

const FLEXIBLE = 'rate-limiter-flexible';
const THROTTLER = '@nestjs/throttler';
const HITLIMIT = '@joint-ops/hitlimit';
const BARE_GUARD = 'a guard that returns true';

// An allowance that no run can spend, so that every call is admitted.
const limit = 100_000_000;
const [onRedis, onPostgres] = [true, true];

// prettier-ignore
export const races = [
  race('memory/take', 'Memory, 10,000 keys', 'CPU second', 'memory',
    { ...local, keys: 10_000, limit },
    [`${FLEXIBLE}, default prefix`, FLEXIBLE, `${THROTTLER}, 1 s window`, HITLIMIT, `${HITLIMIT}, not awaited`]),
  race('memory/quota', 'A calendar window with a cached lookup, 10,000 keys', 'CPU second', 'quotas',
    { ...local, keys: 10_000, limit },
    ['a fixed window']),
  race('redis/many-keys', 'Redis, 256 in flight over 10,000 keys', 'second', 'redis',
    { inFlight: 256, keys: 10_000, limit, onRedis },
    [FLEXIBLE, 'redis-gcra']),
  race('redis/one-key', 'Redis, 256 in flight on one key', 'second', 'redis',
    { inFlight: 256, keys: 1, limit, onRedis },
    [FLEXIBLE]),
  race('redis/serial', 'Redis, one call at a time', 'second', 'redis',
    { inFlight: 1, keys: 10_000, limit, onRedis },
    [FLEXIBLE]),
  race('redis/flood', 'Redis, refusing a flood on 100 keys', 'CPU second', 'redis',
    { inFlight: 16, perTick: 200, keys: 100, limit: 10, onRedis },
    [`${FLEXIBLE}, in-memory block`]),
  race('postgres/many-keys', 'PostgreSQL, 64 in flight over 10,000 keys', 'second', 'postgres',
    { inFlight: 64, keys: 10_000, limit, onPostgres },
    [FLEXIBLE]),
  race('postgres/one-key', 'PostgreSQL, 64 in flight on one key', 'second', 'postgres',
    { inFlight: 64, keys: 1, limit, onPostgres },
    [FLEXIBLE]),
  race('postgres/serial', 'PostgreSQL, one call at a time', 'second', 'postgres',
    { inFlight: 1, keys: 10_000, limit, onPostgres },
    [FLEXIBLE]),
  race('slots/memory', 'Taking and releasing a slot, in memory', 'CPU second', 'slots',
    { ...local, keys: 100 },
    ['a rate decision']),
  race('slots/one-key', 'Taking and releasing a slot, Redis, 256 in flight on one key', 'second', 'slots',
    { inFlight: 256, keys: 1, onRedis },
    ['redis-semaphore', 'bottleneck', 'a rate decision']),
  race('slots/many-keys', 'Taking and releasing a slot, Redis, 256 in flight over 100 keys', 'second', 'slots',
    { inFlight: 256, keys: 100, onRedis },
    ['redis-semaphore', 'bottleneck', 'a rate decision']),
  race('http/memory', 'Nest on Fastify, memory, 10,000 API keys', 'CPU second', 'servers',
    { inFlight: 64, keys: 10_000, limit },
    [BARE_GUARD, THROTTLER]),
  race('http/address', 'Nest on Fastify, memory, keyed by address', 'CPU second', 'servers',
    { inFlight: 64, keys: 1, limit, byAddress: true },
    [BARE_GUARD]),
  race('http/redis', 'Nest on Fastify, Redis, 10,000 API keys', 'CPU second', 'servers',
    { inFlight: 64, keys: 10_000, limit, onRedis },
    [THROTTLER]),
  race('http/whole', 'Nest on Fastify with a limit, shedding, a context and one protected call', 'CPU second', 'whole-request',
    { inFlight: 64, keys: 10_000, limit },
    ['throttler, overload-protection, opossum and nestjs-cls']),
];

// prettier-ignore
export const growths = [
  growth('growth/keys', 'A decision in memory, by number of keys', 'memory',
    { ...local, limit }, 'keys', [10_000, 100_000, 1_000_000]),
  growth('growth/waiters', 'A decision that waits, by number of callers waiting', 'waiters',
    {}, 'inFlight', [1000, 10_000]),
];

// prettier-ignore
export const gauges = [
  gauge('memory/bytes', 'Memory at a million keys, the key strings aside', 'bytes a key', 'bytesPerKey',
    [{}, { name: FLEXIBLE }, { name: THROTTLER }, { name: HITLIMIT }]),
  { ...gauge('slots/shared', 'Three replicas sharing four slots for 120 calls of 50 ms', 'times the ideal', 'sharedSlots',
    [{ load: { onRedis } }]), runs: 3 },
  hold('growth/fill', 'growing to a million keys', 'fillHold'),
  hold('growth/sweep', 'sweeping a million keys', 'sweepHold'),
  hold('growth/evict', 'evicting at a million keys', 'evictionHold'),
];
