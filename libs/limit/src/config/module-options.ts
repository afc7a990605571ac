import type { LimitStorage } from '../storage/limit-storage.js';
import type { Clock } from '../time/clock.js';
import type { BreakerOptions } from './breaker-options.js';
import type { LimitOptions, LimitRequest, StorageErrorPolicy } from './limit-options.js';
import type { Duration, Flag, Numeric } from './value-types.js';

/** `X-RateLimit-*`, or the `RateLimit` and `RateLimit-Policy` fields of that IETF draft. */
export type HeaderStyle = 'x-ratelimit' | 'draft-10' | 'draft-12';

/** The settings of load shedding. */
export interface SheddingOptions {
  /** The longest that a request is held before it is refused, from 1 ms to a minute. Default 4 s. */
  maxWait?: Duration;
  /** Names a request's client, as the heaviest are refused first. It runs before authentication. Default: the address. */
  key?: ((request: LimitRequest) => string | number | undefined) | CallableFunction;
}

/** What `LoadShedding.override` can change. */
export interface SheddingOverride extends Pick<SheddingOptions, 'maxWait'> {
  /** `false` holds and refuses nothing, and starts the requests that are waiting. */
  enabled?: Flag;
}

/** The settings of a request's context. */
export interface PropagationOptions {
  /** The time in which a handler with no `@Deadline` must begin to answer. Default off. */
  deadline?: Duration | false;
  /** The subnets of your own services, which may raise a request's priority and cut a write short. Default: none. */
  trust?: readonly string[] | string | false;
}

/** The options that an environment can change. */
export interface EnvironmentOptions {
  /** Named limits. `Throttle` applies `default` where no `@RateLimit` says otherwise. */
  limits?: Record<string, LimitOptions>;
  /** Named breakers. Every breaker inherits `default`. */
  breakers?: Record<string, BreakerOptions>;
  /** Refuses the requests that the app cannot answer in time, lowest priority first. Default `false`. */
  loadShedding?: Flag | SheddingOptions;
  /** Gives each request a deadline, a priority and a signal, which its protected calls inherit. Default `false`. */
  propagation?: Flag | PropagationOptions;
  /** Where state lives. Default: a new `MemoryStorage`. */
  storage?: LimitStorage;
  /** `false` refuses and holds nothing, and starts no storage; timeouts, retries and fallbacks work. Default `true`. */
  enabled?: Flag;
  /** The rate limit headers to send. Default `['x-ratelimit']`. */
  headers?: readonly HeaderStyle[] | string | false;
  /** The proxies whose `X-Forwarded-For` is believed: a hop count, 0 for none, or subnets. A deployed app that limits by address needs it. */
  trustProxy?: Numeric | readonly string[] | false;
  /** IPv6 clients that share this many leading bits share an allowance; `false` groups none. Default 64. */
  ipv6Subnet?: Numeric | false;
  /** What limits do while the storage is unavailable. Default `'local'`. */
  onStorageError?: StorageErrorPolicy;
  /** The source of time and timers. Default: monotonic, anchored to the epoch. */
  clock?: Clock;
}

/** The options of `LimitModule`. */
export interface LimitModuleOptions extends EnvironmentOptions {
  /** Overrides by environment name, merged field by field; lists, `storage` and `clock` replace. */
  environments?: Record<string, EnvironmentOptions>;
  /** Picks from `environments`. Default: `NODE_ENV`, else `'development'`. */
  environment?: string;
}

/** A provider of options, for `useClass` and `useExisting`. */
export interface LimitOptionsFactory {
  /** Gives the module's options. */
  createLimitOptions(): LimitModuleOptions | Promise<LimitModuleOptions>;
}
