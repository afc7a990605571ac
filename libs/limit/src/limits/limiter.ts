import type { LimitOverride } from '../config/limit-options.js';
import type { LimitSettings } from '../config/limit-schema.js';
import { parse } from '../config/problems.js';
import type { Duration } from '../config/value-types.js';
import { choice, durationOrOff, fields } from '../config/values.js';
import { LiveOverride } from '../live-override.js';
import { show } from '../log.js';
import { after, type MaybePromise } from '../maybe-async.js';
import type { Runtime } from '../runtime.js';
import { type Amendment, operationOn } from '../storage/operation.js';
import { revised } from '../storage/outcome.js';
import { type Admission, lookupUnavailable } from './admission.js';
import { readCost, readKey, readMaxWait } from './arguments.js';
import type { Claim, Limit } from './limit.js';
import { Refreshes } from './lookup/refreshes.js';
import type { Decision, PeekOptions, RateLimiter, TakeOptions } from './rate-limiter.js';
import { exceptionFor, Receipt, unlessAborted } from './receipt.js';
import type { TopKey, TopOptions } from './top-keys/top-keys.js';

const peekSchema = fields({ period: choice('current', 'previous').default('current') });
const NO_OPTIONS: TakeOptions = {};
const onlyReceipt = ([receipt]: Receipt[]): Receipt => receipt;

/** What an operator is shown of one key. */
export interface KeySnapshot extends Pick<
  Decision,
  'limit' | 'remaining' | 'used' | 'resetAfterMs' | 'degraded'
> {
  readonly blockedForMs: number;
  /** What `lookup` gave for it. */
  readonly own: object | false | undefined;
}

/** One limit, as the app's code and the dashboard use it. */
export class Limiter implements RateLimiter {
  readonly name: string;
  readonly liveOverride: LiveOverride<LimitSettings>;
  private readonly refreshes: Refreshes | undefined;

  constructor(
    readonly limit: Limit,
    private readonly admission: Admission,
    private readonly runtime: Runtime,
  ) {
    this.name = limit.name;
    this.refreshes =
      limit.lookups &&
      new Refreshes(runtime, limit.name, limit.lookups, (key) =>
        admission.slots.promptOwner({ rule: limit.plan.rule, key }),
      );
    this.liveOverride = new LiveOverride(runtime, 'limit', limit);
    this.liveOverride.follow();
  }

  take(key: string | number, options?: TakeOptions): Promise<Decision> {
    return this.spend(key, options, 0);
  }

  async tryAcquire(key: string | number, options?: TakeOptions): Promise<boolean> {
    this.refuseSlots('tryAcquire');
    return (await this.take(key, options)).allowed;
  }

  async acquire(key: string | number, options?: TakeOptions): Promise<number> {
    this.refuseSlots('acquire');
    const decision = await this.spend(key, options, Infinity);
    if (!decision.allowed) throw exceptionFor(decision);
    return decision.waitedMs;
  }

  async peek(key: string | number, options?: PeekOptions): Promise<Receipt> {
    const isPrevious = options !== undefined && parse(peekSchema, options, 'peek').period === 'previous';
    const pending = this.limit.claim('peek', readKey(key), 1);
    const receipt = await after(pending, (claim) => this.admission.peek(claim));
    if (!isPrevious) return receipt;
    const { period, extra, at } = receipt.outcome;
    if (!period)
      throw new TypeError(
        `The limit ${show(this.name)} keeps no previous period: only a calendar window does`,
      );
    const ended = { spent: extra, blocked: 0, period: { startsAt: period.startsAt, endsAt: at } };
    return new Receipt(receipt.claim, revised(receipt.outcome, { ...ended, verdict: 'passed' }), 0);
  }

  async inspect(key: string): Promise<KeySnapshot> {
    const { limit, remaining, used, resetAfterMs, degraded, outcome } = await this.peek(key);
    const own = this.limit.lookups?.known(this.limit.ownerOf(key))?.own.shown;
    return { limit, remaining, used, resetAfterMs, blockedForMs: Math.ceil(outcome.blocked), degraded, own };
  }

  async reset(key: string | number): Promise<void> {
    await this.amend(key, 'reset', 0);
  }

  async block(key: string | number, duration: Duration): Promise<void> {
    await this.amend(key, 'block', parse(durationOrOff, duration, 'duration'));
  }

  async unblock(key: string | number): Promise<void> {
    await this.amend(key, 'unblock', 0);
  }

  async refresh(key: string | number): Promise<void> {
    const { refreshes, limit } = this;
    const clientKey = readKey(key);
    await refreshes?.drop(limit.ownerOf(clientKey));
    if (refreshes && limit.plan.rule.algorithm.isBilled) this.followCalendar(clientKey).catch(() => {});
  }

  async top(options?: TopOptions): Promise<TopKey[]> {
    const { topKeys } = this.limit.counters;
    if (!topKeys)
      throw new TypeError(`The limit ${show(this.name)} keeps no keys for top(): set trackKeys: true`);
    return topKeys.top(options);
  }

  override(fields: LimitOverride, duration: Duration): Promise<void> {
    return this.liveOverride.set(fields, duration);
  }

  restore(): Promise<void> {
    return this.liveOverride.restore();
  }

  /** Not `async`: with memory storage and no wait, the one promise made is the one returned. */
  private spend(given: unknown, options: TakeOptions | undefined, defaultWaitMs: number): Promise<Decision> {
    try {
      const key = readKey(given);
      const cost = options?.cost === undefined ? 1 : readCost(options.cost);
      const maxWaitMs = options && readMaxWait(options.maxWait);
      options?.signal?.throwIfAborted();
      const decision = this.admission.admitAtOnce(this.limit, key, cost, (maxWaitMs ?? defaultWaitMs) > 0);
      // Reading a field (without `?.`) shows V8 the object's shape, which spares the promise its search for a `then`.
      if (decision && decision.name !== undefined) return Promise.resolve(decision);
      const claim = this.limit.claim('take', key, cost, maxWaitMs, defaultWaitMs);
      return Promise.resolve(this.admit(claim, options ?? NO_OPTIONS));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  private admit(claim: MaybePromise<Claim>, caller: TakeOptions): MaybePromise<Receipt> {
    const { admission } = this;
    if (!caller.signal && !(claim instanceof Promise)) return admission.admit([claim], caller, onlyReceipt);
    const receipts = after(claim, (made) => admission.admit([made], caller));
    return after(unlessAborted(receipts, caller), onlyReceipt);
  }

  private amend(given: unknown, kind: Amendment, amount: number): Promise<void> | void {
    const { runtime, admission } = this;
    return after(this.limit.claim('check', readKey(given), 0), (claim) => {
      const { key, rule, plan } = claim;
      if (!runtime.enabled) return;
      // A block holds under any plan. The others must reach the key's own count.
      if (kind !== 'block' && plan.isUnbillable) throw lookupUnavailable(claim);
      const operations = (plan.home ? [rule, plan.home] : [rule]).map((each) =>
        operationOn({ rule: each, key }, kind, amount),
      );
      if (amount > 0) for (const block of operations) admission.blocks.blockedHere(block, amount);
      return runtime.session.limits.run(operations, () => {});
    });
  }

  /** The stored period learns of a moved anchor now, though the key may not be used again before its turn. */
  private async followCalendar(clientKey: string): Promise<void> {
    const { rule, key } = await this.limit.claim('check', clientKey, 0);
    const check = operationOn({ rule: { ...rule, isJustSet: true }, key }, 'check');
    await this.runtime.session.limits.run([check], () => {});
  }

  private refuseSlots(method: string): void {
    if (!this.limit.plan.rule.algorithm.isHeld) return;
    throw new TypeError(
      `${method}() gives nothing to release, and the limit ${show(this.name)} has maxConcurrent: use take(), then its release()`,
    );
  }
}
