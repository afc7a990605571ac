import type { LimitOverride } from '../config/limit-options.js';
import type { LimitSettings } from '../config/limit-schema.js';
import { parse } from '../config/problems.js';
import type { Duration } from '../config/value-types.js';
import { durationOrOff } from '../config/values.js';
import { RateLimitException } from '../exceptions.js';
import { LiveOverride } from '../live-override.js';
import type { Runtime } from '../runtime.js';
import type { OperationKind } from '../storage/operation.js';
import { readCost, readKey, readMaxWait } from './arguments.js';
import { EntryDecision } from './decision.js';
import { Entry, waitOf } from './entry.js';
import type { Ledger } from './ledger.js';
import type { Limit } from './limit.js';
import type { Decision, RateLimiter, TakeOptions } from './rate-limiter.js';

export class Limiter implements RateLimiter {
  readonly name: string;
  readonly liveOverride: LiveOverride<LimitSettings>;

  constructor(
    readonly limit: Limit,
    private readonly ledger: Ledger,
    runtime: Runtime,
  ) {
    this.name = limit.name;
    this.liveOverride = new LiveOverride(runtime, 'limit', limit);
    this.liveOverride.follow();
  }

  take(key: string | number, options?: TakeOptions): Promise<Decision> {
    return this.spend(key, options, 0);
  }

  async tryAcquire(key: string | number, options?: TakeOptions): Promise<boolean> {
    return (await this.take(key, options)).allowed;
  }

  async acquire(key: string | number, options?: TakeOptions): Promise<number> {
    const { allowed, retryAfterMs, waitedMs } = await this.spend(key, options, Infinity);
    if (!allowed) throw new RateLimitException(this.name, retryAfterMs);
    return waitedMs;
  }

  async peek(key: string | number): Promise<Decision> {
    return new EntryDecision(this.ledger, await this.post('peek', key, 1), 0);
  }

  async reset(key: string | number): Promise<void> {
    await this.post('reset', key, 0);
  }

  async block(key: string | number, duration: Duration): Promise<void> {
    await this.post('block', key, parse(durationOrOff, duration, 'duration'));
  }

  override(fields: LimitOverride, duration: Duration): Promise<void> {
    return this.liveOverride.set(fields, duration);
  }

  restore(): Promise<void> {
    return this.liveOverride.restore();
  }

  private async post(kind: OperationKind, key: unknown, amount: number): Promise<Entry> {
    const entry = new Entry(kind, this.limit, readKey(key), amount, this.limit.settings.maxWait ?? 0);
    await this.ledger.post([entry]);
    return entry;
  }

  /** Not `async`: with memory storage and no wait, the one promise made is the one returned. */
  private spend(key: unknown, options: TakeOptions | undefined, defaultWaitMs: number): Promise<Decision> {
    try {
      const signal = options?.signal;
      const cost = options?.cost === undefined ? 1 : readCost(options.cost);
      const maxWaitMs = readMaxWait(options?.maxWait) ?? this.limit.settings.maxWait ?? defaultWaitMs;
      const entries = [new Entry('take', this.limit, readKey(key), cost, maxWaitMs)];
      signal?.throwIfAborted();
      const pending = this.ledger.post(entries);
      return pending
        ? pending.then(() => this.answer(entries, signal))
        : Promise.resolve(this.answer(entries, signal));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  private answer(entries: Entry[], signal: AbortSignal | undefined): Decision | Promise<Decision> {
    const waitMs = waitOf(entries);
    const decision = new EntryDecision(this.ledger, entries[0], waitMs);
    return waitMs > 0 ? this.ledger.wait(entries, waitMs, signal).then(() => decision) : decision;
  }
}
