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
import { type Admission, type Admitted, lookupUnavailable } from './admission.js';
import { readCost, readKey, readMaxWait } from './arguments.js';
import type { Caller, Claim } from './claim.js';
import type { Limit } from './limit.js';
import type { KeySnapshot } from './limit-snapshot.js';
import { Refreshes } from './lookup/refreshes.js';
import { isUnbillable } from './plan.js';
import type { Decision, PeekOptions, RateLimiter, TakeOptions } from './rate-limiter.js';
import { exceptionFor, Receipt } from './receipt.js';
import type { TopKey, TopOptions } from './top-keys/top-keys.js';
import { untilAborted } from './waiting/until-aborted.js';

const peekSchema = fields({ period: choice('current', 'previous').default('current') });
const WITHOUT_SIGNAL: Caller = {};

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
    this.refreshes = limit.lookups && new Refreshes(runtime, limit.name, limit.lookups);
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
    const receipt = await after(this.limit.claim('peek', readKey(key), 1), (claim) =>
      this.admission.peek(claim),
    );
    return isPrevious ? this.previousPeriodOf(receipt) : receipt;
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
    await refreshes?.drop(limit.ownerOf(readKey(key)));
    // The stored period learns of a moved anchor now, though the key may not be used again before its turn.
    if (refreshes && limit.plan.rule.algorithm.isBilled) this.peek(key).catch(() => {});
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
      return this.admit(
        this.limit.claim('take', key, cost, maxWaitMs, defaultWaitMs),
        options ?? WITHOUT_SIGNAL,
      );
    } catch (error) {
      return Promise.reject(error);
    }
  }

  private admit(claim: MaybePromise<Claim>, caller: Caller): Promise<Decision> {
    const receipt =
      claim instanceof Promise
        ? this.admitLater(claim, caller)
        : this.admission.admit([claim], caller, onlyReceipt);
    if (!(receipt instanceof Promise)) return Promise.resolve(receipt);
    return caller.signal ? untilAborted(receipt, caller.signal, giveUp) : receipt;
  }

  private async admitLater(claim: Promise<Claim>, caller: Caller): Promise<Receipt> {
    return this.admission.admit([await claim], caller, onlyReceipt);
  }

  private amend(given: unknown, kind: Amendment, amount: number): Promise<void> | void {
    const { runtime, admission } = this;
    return after(this.limit.claim('check', readKey(given), 0), (claim) => {
      const { key, rule, plan } = claim;
      if (!runtime.enabled) return;
      // A block holds under any plan. The others must reach the key's own count.
      if (kind !== 'block' && isUnbillable(plan)) throw lookupUnavailable(claim);
      const refs = plan.home
        ? [
            { rule, key },
            { rule: plan.home, key },
          ]
        : [{ rule, key }];
      if (kind === 'block' && amount > 0) for (const ref of refs) admission.blocks.blockedHere(ref, amount);
      return runtime.session.limits.run(
        refs.map((ref) => operationOn(ref, kind, amount)),
        () => {},
      );
    });
  }

  private previousPeriodOf({ claim, outcome }: Receipt): Receipt {
    const { period, extra, at } = outcome;
    if (!period)
      throw new TypeError(
        `The limit ${show(this.name)} keeps no previous period: only a calendar window does`,
      );
    const ended = { startsAt: period.startsAt, endsAt: at };
    return new Receipt(
      claim,
      revised(outcome, { verdict: 'passed', spent: extra, blocked: 0, period: ended }),
      0,
    );
  }

  private refuseSlots(method: string): void {
    if (!this.limit.plan.rule.algorithm.isHeld) return;
    throw new TypeError(
      `${method}() gives nothing to release, and the limit ${show(this.name)} has maxConcurrent: use take(), then its release()`,
    );
  }
}

const onlyReceipt = ({ enforced, dryRuns }: Admitted): Receipt => enforced[0] ?? dryRuns[0];
const giveUp = (receipt: Receipt): void => receipt.giveUp();
