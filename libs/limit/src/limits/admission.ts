import { LookupUnavailableException } from '../exceptions.js';
import { after, all, type MaybePromise } from '../maybe-async.js';
import type { Runtime } from '../runtime.js';
import { undecided } from '../storage/decide.js';
import { isRefusal, revised } from '../storage/outcome.js';
import { storedKey } from '../storage/stored-key.js';
import { type Answer, type Caller, type Claim, isRefused } from './claim.js';
import { Decider } from './decider.js';
import { patienceOfDryRun, waived, wouldRefuse } from './dry-run.js';
import type { Limit } from './limit.js';
import { UNBILLABLE_RETRY_MS } from './lookup/lookups.js';
import { PlainDecision } from './plain-decision.js';
import { isUnbillable } from './plan.js';
import type { Decision } from './rate-limiter.js';
import { Receipt, refusalAmong } from './receipt.js';
import { BlockWatch } from './waiting/block-watch.js';
import { Reservations } from './waiting/reservations.js';
import { SlotWaits, slotsToWaitFor } from './waiting/slot-waits.js';
import { WaitingCaller } from './waiting/waiting-caller.js';

/** The receipts for one caller's claims. A caller that a block turns away in mid-wait gets only that one. */
export interface Admitted {
  readonly enforced: readonly Receipt[];
  /** They are tried only for a caller that the enforced limits admit. */
  readonly dryRuns: readonly Receipt[];
}

type Next<T> = (admitted: Admitted) => MaybePromise<T>;

const NONE: readonly Receipt[] = [];
const isEnforced = ({ plan }: Claim): boolean => plan.isEnforced;
/** A quota that is a dry run only for a while, by an override, is still billed. */
const cannotPass = ({ plan, limit }: Claim): boolean =>
  isUnbillable(plan) && (plan.isEnforced || limit.declared.isEnforced);

export const lookupUnavailable = ({ limit }: Claim): Error =>
  new LookupUnavailableException(limit.name, UNBILLABLE_RETRY_MS);

/** Takes a caller through its limits: decide, wait for slots, wait for its turn, then try the dry runs. */
export class Admission {
  readonly blocks: BlockWatch;
  private readonly reservations: Reservations;
  private readonly decider: Decider;
  readonly slots: SlotWaits;

  constructor(private readonly runtime: Runtime) {
    this.blocks = new BlockWatch(runtime);
    this.reservations = new Reservations(runtime);
    this.decider = new Decider(runtime, this.reservations);
    this.slots = new SlotWaits(runtime, this.decider);
  }

  /** A refusal is a receipt. It throws only if the caller leaves, the app closes, or a limit lacks its storage or lookup. */
  admit<T = Admitted>(
    claims: readonly Claim[],
    caller: Caller,
    // It saves a caller that goes on from the receipts a promise.
    next = asItIs as Next<T>,
  ): MaybePromise<T> {
    if (!this.runtime.enabled)
      return next({ enforced: claims.map((claim) => this.unasked(claim)), dryRuns: NONE });
    const unbillable = claims.find(cannotPass);
    if (unbillable) {
      unbillable.limit.counters.countDenial(unbillable);
      throw lookupUnavailable(unbillable);
    }
    return claims.every(isEnforced)
      ? this.enforce(claims, caller, next)
      : this.admitWithDryRuns(claims, caller, next);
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
    const mayWait = isPatient || plan.mayWait;
    if (mayWait && this.reservations.hasQueues) return undefined;
    const key = storedKey(clientKey);
    const outcome = runtime.session.limits.takeNow(plan.rule, key, cost, mayWait, now);
    if (!outcome) return undefined;
    const decision = new PlainDecision(limit, plan, clientKey, cost, outcome, 0);
    if (decision.allowed) counters.countAdmission({ clientKey, key }, 0);
    else counters.countRefusal({ clientKey, key }, outcome, false);
    return decision;
  }

  /** Spends nothing, and is not counted. */
  peek(claim: Claim): MaybePromise<Receipt> {
    if (!this.runtime.enabled) return this.unasked(claim);
    if (isUnbillable(claim.plan)) throw lookupUnavailable(claim);
    return this.decider.decide(
      [claim],
      ([{ outcome }]) => new Receipt(claim, isEnforced(claim) ? outcome : waived(outcome), 0),
    );
  }

  private admitWithDryRuns<T>(claims: readonly Claim[], caller: Caller, next: Next<T>): MaybePromise<T> {
    return this.enforce(claims.filter(isEnforced), caller, (admitted) => {
      const { enforced } = admitted;
      if (refusalAmong(enforced)) return next(admitted);
      const tried = claims.filter((claim) => !isEnforced(claim)).map((claim) => this.tryDryRun(claim));
      return after(all(tried), (dryRuns) => next({ enforced, dryRuns }));
    });
  }

  private enforce<T>(claims: readonly Claim[], caller: Caller, next: Next<T>): MaybePromise<T> {
    if (claims.length === 0) return next(withoutDryRuns(NONE));
    const contended = this.slots.withQueue(claims);
    if (contended) return this.wait(claims, contended, [], caller).then(withoutDryRuns).then(next);
    return this.decider.decide(claims, (answers) =>
      after(after(this.conclude(answers, caller), withoutDryRuns), next),
    );
  }

  private conclude(answers: Answer[], caller: Caller): MaybePromise<Receipt[]> {
    const full = slotsToWaitFor(answers);
    if (!full && !answers.some(({ claim, outcome }) => this.reservations.mustWait(claim, outcome)))
      return this.receiptsFor(answers, 0);
    return this.wait(
      answers.map(({ claim }) => claim),
      full,
      answers,
      caller,
    );
  }

  private async wait(
    claims: readonly Claim[],
    full: Claim | undefined,
    answers: Answer[],
    caller: Caller,
  ): Promise<Receipt[]> {
    const { clock, waits, requests } = this.runtime;
    const startedAt = clock.now();
    const waiting = new WaitingCaller(waits, caller.signal);
    const stopWatching = this.blocks.watch(claims, waiting);
    caller.onHeld?.();
    const request = caller.request ?? requests.current();
    const stopFollowing = request?.onAbort((reason) => waiting.fail(reason));
    if (request?.abortReason) waiting.fail(request.abortReason);
    try {
      if (full) answers = await this.slots.wait(claims, full, waiting, answers.length === 0);
      const refusal = answers.some(isRefused) ? undefined : await this.reservations.wait(answers, waiting);
      if (refusal) answers = [refusal];
    } finally {
      stopWatching();
      stopFollowing?.();
    }
    const waitedMs = Math.round((clock.now() - startedAt) * 1000) / 1000;
    return this.receiptsFor(answers, waitedMs);
  }

  private receiptsFor(answers: Answer[], waitedMs: number): Receipt[] {
    const isAdmitted = !answers.some(isRefused);
    return answers.map((answer) => {
      const { claim, outcome } = answer;
      const mayHaveHeld = outcome.delayMs > 0 || (claim.maxWaitMs > 0 && claim.rule.algorithm.isHeld);
      if (isAdmitted) claim.limit.counters.countAdmission(claim, mayHaveHeld ? waitedMs : 0);
      else if (isRefused(answer)) claim.limit.counters.countRefusal(claim, outcome, false);
      return new Receipt(claim, outcome, waitedMs, this.reservations);
    });
  }

  private tryDryRun(wanted: Claim): MaybePromise<Receipt> {
    const { reservations } = this;
    const claim = wanted.renewed(patienceOfDryRun(wanted.rule, wanted.maxWaitMs));
    if (isUnbillable(claim.plan)) return this.unasked(claim);
    return this.decider.decide([claim], ([{ outcome }]) => {
      if (wouldRefuse(outcome, wanted.maxWaitMs)) claim.limit.counters.countRefusal(claim, outcome, true);
      else claim.limit.counters.countAdmission(claim, 0);
      const { algorithm, isProvisional } = claim.rule;
      if (!isRefusal(outcome) || !algorithm.isBilled || isProvisional)
        return new Receipt(claim, waived(outcome), 0, reservations);
      // The call will be served, so it belongs on the bill, past the limit too.
      const billed = revised(waived(outcome), { verdict: 'charged', spent: outcome.spent + claim.amount });
      const receipt = new Receipt(claim, billed, 0, reservations);
      return after(reservations.correct(receipt, claim.amount), () => receipt);
    });
  }

  private unasked(claim: Claim): Receipt {
    return new Receipt(claim, undecided(claim, this.runtime.clock.now()), 0);
  }
}

const withoutDryRuns = (enforced: readonly Receipt[]): Admitted => ({ enforced, dryRuns: NONE });
const asItIs = (admitted: Admitted): unknown => admitted;
