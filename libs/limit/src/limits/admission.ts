import { LookupUnavailableException } from '../exceptions.js';
import { after, all, type MaybePromise } from '../maybe-async.js';
import type { Runtime } from '../runtime.js';
import { undecided } from '../storage/decide.js';
import { isRefusal, type Outcome, revised } from '../storage/outcome.js';
import { storedKey } from '../storage/stored-key.js';
import { Decider } from './decider.js';
import { type Answer, type Claim, isEnforced, isRefused, type Limit } from './limit.js';
import { UNBILLABLE_RETRY_MS } from './lookup/lookups.js';
import { PlainDecision } from './plain-decision.js';
import type { Decision } from './rate-limiter.js';
import { Receipt, refusalAmong } from './receipt.js';
import { BlockWatch } from './waiting/block-watch.js';
import { Reservations } from './waiting/reservations.js';
import { SlotWaits, slotsToWaitFor } from './waiting/slot-waits.js';
import { type Caller, TurnedAway, WaitingCaller } from './waiting/waiting-caller.js';

type Next<T> = (receipts: Receipt[]) => MaybePromise<T>;

/** A quota that is a dry run only for a while, by an override, is still billed. */
const cannotPass = ({ plan, limit }: Claim): boolean =>
  plan.isUnbillable && (plan.isEnforced || limit.declared.isEnforced);

export const lookupUnavailable = ({ limit }: Claim): Error =>
  new LookupUnavailableException(limit.name, UNBILLABLE_RETRY_MS);

/** A dry run's outcome as its caller gets it. */
const waived = (outcome: Outcome): Outcome =>
  revised(outcome, { verdict: isRefusal(outcome) ? 'passed' : outcome.verdict, delayMs: 0 });

/** Takes a caller through its limits: decide, wait for slots, wait for its turn, then try the dry runs. */
export class Admission {
  readonly blocks: BlockWatch;
  readonly slots: SlotWaits;
  private readonly reservations: Reservations;
  private readonly decider: Decider;

  constructor(readonly runtime: Runtime) {
    this.blocks = new BlockWatch(runtime);
    this.reservations = new Reservations(runtime);
    this.decider = new Decider(runtime, this.reservations);
    this.slots = new SlotWaits(runtime, this.decider);
  }

  /**
   * Gives the receipts, or what `next` makes of them, which saves a promise. A refusal is a receipt, and then no dry run
   * is tried. It throws only if the caller leaves, the app closes, or a limit lacks its storage or its lookup.
   */
  admit<T = Receipt[]>(
    claims: readonly Claim[],
    caller: Caller,
    next: Next<T> = (receipts) => receipts as T,
  ): MaybePromise<T> {
    if (!this.runtime.enabled) return next(claims.map((claim) => this.unasked(claim)));
    const unbillable = claims.find(cannotPass);
    if (unbillable) {
      unbillable.limit.counters.countDenial(unbillable.clientKey);
      throw lookupUnavailable(unbillable);
    }
    if (claims.every(isEnforced)) return this.enforce(claims, caller, next);
    return this.enforce(claims.filter(isEnforced), caller, (enforced) => {
      const dryRuns = refusalAmong(enforced) ? [] : claims.filter((claim) => !isEnforced(claim));
      return after(all([...enforced, ...dryRuns.map((claim) => this.tryDryRun(claim, caller))]), next);
    });
  }

  /**
   * The short way for a take from one rate that need not wait for anything. Otherwise it gives `undefined`, having
   * done nothing. `isPatient` says that the caller would wait though the limit has no `maxWait`.
   */
  admitAtOnce(limit: Limit, clientKey: string, cost: number, isPatient: boolean): Decision | undefined {
    const { runtime } = this;
    const { lookups, counters } = limit;
    const now = lookups && runtime.clock.now();
    const plan = lookups ? lookups.freshPlanFor(limit.ownerOf(clientKey), now!) : limit.plan;
    if (!plan?.isPlain || !runtime.enabled) return undefined;
    const mayWait = isPatient || Boolean(plan.settings.maxWait);
    if (mayWait && this.reservations.hasQueues) return undefined;
    const outcome = runtime.session.limits.takeNow(plan.rule, storedKey(clientKey), cost, mayWait, now);
    if (!outcome) return undefined;
    const decision = new PlainDecision(limit, plan, clientKey, cost, outcome, 0);
    if (decision.allowed) counters.countAdmission(clientKey, 0);
    else counters.countRefusal(clientKey, decision.retryAfterMs, false);
    return decision;
  }

  /** Spends nothing, and is not counted. */
  peek(claim: Claim): MaybePromise<Receipt> {
    if (!this.runtime.enabled) return this.unasked(claim);
    if (claim.plan.isUnbillable) throw lookupUnavailable(claim);
    return this.decider.decide(
      [claim],
      ([{ outcome }]) => new Receipt(claim, isEnforced(claim) ? outcome : waived(outcome), 0),
    );
  }

  private enforce<T>(claims: readonly Claim[], caller: Caller, next: Next<T>): MaybePromise<T> {
    if (claims.length === 0) return next([]);
    const contended = this.slots.withQueue(claims);
    if (contended) return this.wait(claims, contended, [], caller).then(next);
    return this.decider.decide(claims, (answers) => {
      const full = slotsToWaitFor(answers);
      return full || answers.some(this.reservations.mustWait)
        ? this.wait(claims, full, answers, caller).then(next)
        : next(this.receiptsFor(answers, 0, caller));
    });
  }

  /** `full` is the claim whose slots the caller waits for first. It has no answers if it goes straight to their queue. */
  private async wait(
    claims: readonly Claim[],
    full: Claim | undefined,
    answers: Answer[],
    caller: Caller,
  ): Promise<Receipt[]> {
    const { clock } = this.runtime;
    const startedAt = clock.now();
    const waiting = new WaitingCaller(this.runtime, caller);
    const stopWatching = this.blocks.watch(claims, waiting);
    try {
      if (full) answers = await this.slots.wait(claims, full, waiting, answers.length === 0);
      if (!answers.some(isRefused)) await this.reservations.wait(answers, waiting);
    } catch (error) {
      if (!(error instanceof TurnedAway)) throw error;
      answers = [error];
    } finally {
      stopWatching();
      waiting.stopFollowing?.();
    }
    return this.receiptsFor(answers, Math.round((clock.now() - startedAt) * 1000) / 1000, caller);
  }

  private receiptsFor(answers: Answer[], waitedMs: number, caller: Caller): Receipt[] {
    const isCounted = !answers.some(isRefused) && (!caller.isReturning || waitedMs > 0);
    return answers.map(({ claim, outcome }) => {
      const { limit, clientKey, rule, maxWaitMs } = claim;
      const mayHaveHeld = outcome.delayMs > 0 || (maxWaitMs > 0 && rule.algorithm.isHeld);
      if (isCounted) limit.counters.countAdmission(clientKey, mayHaveHeld ? waitedMs : 0);
      else if (isRefusal(outcome)) limit.counters.countRefusal(clientKey, Math.ceil(outcome.delayMs), false);
      return new Receipt(claim, outcome, waitedMs, this.reservations);
    });
  }

  /** A dry run is decided alone, and its answer is only reported. */
  private tryDryRun(wanted: Claim, { isReturning }: Caller): MaybePromise<Receipt> {
    const { reservations } = this;
    // Nobody is held, so endless patience would run up an endless debt, and no slot is waited for.
    const isEndless = wanted.maxWaitMs === Number.MAX_SAFE_INTEGER;
    const claim = wanted.renewed(wanted.rule.algorithm.reservesTurns && !isEndless ? wanted.maxWaitMs : 0);
    const { limit, plan, rule, clientKey, amount } = claim;
    if (plan.isUnbillable) return this.unasked(claim);
    return this.decider.decide([claim], ([{ outcome }]) => {
      const wouldWait = isEndless && outcome.blocked === 0 && outcome.delayMs < Infinity;
      if (isRefusal(outcome) && !wouldWait)
        limit.counters.countRefusal(clientKey, Math.ceil(outcome.delayMs), true);
      else if (!isReturning) limit.counters.countAdmission(clientKey, 0);
      if (!isRefusal(outcome) || !rule.algorithm.isBilled || rule.isProvisional)
        return new Receipt(claim, waived(outcome), 0, reservations);
      // The call will be served, so it belongs on the bill, past the limit too.
      const billed = revised(outcome, { verdict: 'charged', delayMs: 0, spent: outcome.spent + amount });
      const receipt = new Receipt(claim, billed, 0, reservations);
      return after(reservations.correct(receipt, amount), () => receipt);
    });
  }

  private unasked(claim: Claim): Receipt {
    return new Receipt(claim, undecided(claim, this.runtime.clock.now()), 0);
  }
}
