import type { LimitOverride } from '../config/limit-options.js';
import type { Duration } from '../config/value-types.js';
import type { TopKey, TopOptions } from './top-keys/top-keys.js';

/** A limit's answer to one call. */
export interface Decision {
  readonly allowed: boolean;
  /** The limit's name. */
  readonly name: string;
  readonly key: string;
  /** The burst, the window's count or the number of slots. `Infinity` for a key with no limit. */
  readonly limit: number;
  /** Whole permits left. */
  readonly remaining: number;
  /** Permits that have been spent, or slots that are held. It may exceed `limit`. */
  readonly used: number;
  /** Milliseconds until the same call would be accepted: 0 when allowed, `Infinity` if it never can be. */
  readonly retryAfterMs: number;
  /** Milliseconds until the key is fully refilled, or until a calendar window turns. */
  readonly resetAfterMs: number;
  /** Milliseconds that the caller was held. */
  readonly waitedMs: number;
  /** Whether it was made without the storage, or without the key's own settings because their lookup failed. */
  readonly degraded: boolean;
  /** Aborts if the caller's slots are taken back, as after `maxHold` or a lease that ran out. */
  readonly signal: AbortSignal;
  /** Corrects the charge to `cost`, once. Less refunds; more may leave a debt. */
  settle(cost: number): Promise<void>;
  /** Frees the slots that were taken. It is safe to call twice, and does nothing for a rate. */
  release(this: void): Promise<void>;
}

/** The options of one call to a limiter. */
export interface TakeOptions {
  /** Permits to spend; may be 0 or fractional. Default 1. */
  cost?: number;
  /** The longest wait, for a bucket or a slot. Default: the limit's. */
  maxWait?: Duration;
  /** Ends a wait, which then rejects with the signal's reason. */
  signal?: AbortSignal;
}

/** The options of `peek`. */
export interface PeekOptions {
  /** `'previous'` gives the last period of a calendar window. Default `'current'`. */
  period?: 'current' | 'previous';
}

/** One limit, over the same allowances that the guard uses. */
export interface RateLimiter {
  readonly name: string;
  /** Spends if it can, and resolves after any wait. */
  take(key: string | number, options?: TakeOptions): Promise<Decision>;
  /** `false` at once if the wait would exceed `maxWait`, else `true` after it. */
  tryAcquire(key: string | number, options?: TakeOptions): Promise<boolean>;
  /** The milliseconds waited, or a `RateLimitException`. With no `maxWait` anywhere, a bucket waits as long as it takes. */
  acquire(key: string | number, options?: TakeOptions): Promise<number>;
  /** The decision for a cost of 1, with the balance as it stands. Spends nothing. */
  peek(key: string | number, options?: PeekOptions): Promise<Decision>;
  /** Restores the key's whole allowance, and ends its block. */
  reset(key: string | number): Promise<void>;
  /** Refuses the key for `duration`, unless it is already blocked for longer. */
  block(key: string | number, duration: Duration): Promise<void>;
  /** Ends the key's block, and keeps what it has spent. */
  unblock(key: string | number): Promise<void>;
  /** Drops what `lookup` gave for the key: here at once, and on every replica within a second. */
  refresh(key: string | number): Promise<void>;
  /** The fleet's heaviest keys of the last five minutes, largest first. It needs `trackKeys`. */
  top(options?: TopOptions): Promise<TopKey[]>;
  /** Changes settings on every replica for `duration`, in place of any earlier override. */
  override(fields: LimitOverride, duration: Duration): Promise<void>;
  /** Ends an override early. */
  restore(): Promise<void>;
}

/** The limits of the app. */
export abstract class RateLimiters {
  /** Gives the limiter of that name. An unknown name throws, and lists the known ones. */
  abstract get(name: string): RateLimiter;
  /** Gives every limiter. */
  abstract list(): RateLimiter[];
  /** Gives the key under which `key: 'ip'` counts an address. Text that is no address throws. */
  abstract keyOfAddress(text: string): string;
}
