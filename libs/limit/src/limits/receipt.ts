import { limitKey } from '../backlog/step.js';
import { type LimitException, RateLimitException } from '../exceptions.js';
import type { MaybePromise } from '../maybe-async.js';
import type { Outcome } from '../storage/outcome.js';
import { onAbort } from '../time/abort.js';
import { readCost } from './arguments.js';
import type { Answer, Claim } from './limit.js';
import { PlainDecision } from './plain-decision.js';
import type { Decision } from './rate-limiter.js';
import { Tenure } from './tenure.js';
import type { Reservations } from './waiting/reservations.js';
import type { Caller } from './waiting/waiting-caller.js';

/** A decision that keeps its whole answer, for the guard, for slots, and for corrections that go through Redis. */
export class Receipt extends PlainDecision implements Answer {
  readonly #claim: Claim;
  readonly #outcome: Outcome;
  readonly #reservations: Reservations | undefined;
  readonly #tenure: Tenure | undefined;
  /** A charge can be corrected once, while it is `open`. It is then the cost that stands. */
  #charge: 'open' | 'given-up' | number;

  constructor(claim: Claim, outcome: Outcome, waitedMs: number, reservations?: Reservations) {
    super(claim.limit, claim.plan, claim.clientKey, claim.amount, outcome, waitedMs);
    this.#claim = claim;
    this.#outcome = outcome;
    this.#reservations = reservations;
    this.#charge = reservations && outcome.verdict === 'charged' ? 'open' : 0;
    this.#tenure = this.holdsSlots ? new Tenure(claim, this.release) : undefined;
  }

  get claim(): Claim {
    return this.#claim;
  }

  get outcome(): Outcome {
    return this.#outcome;
  }

  get holdsSlots(): boolean {
    return this.#charge === 'open' && this.#claim.rule.algorithm.isHeld === true;
  }

  override get signal(): AbortSignal {
    return this.#tenure?.signal ?? super.signal;
  }

  override get release(): () => Promise<void> {
    return async () => {
      if (!this.holdsSlots) return;
      await this.correctTo(0);
      this.#claim.limit.runtime.backlog.wake(limitKey(this.name, this.key));
    };
  }

  override async settle(cost: number): Promise<void> {
    const amount = readCost(cost);
    if (!this.holdsSlots) await this.correctTo(amount);
  }

  /** Gives the whole cost back, even one that has been settled. */
  refund(): MaybePromise<void> {
    const settled = this.#charge;
    if (typeof settled !== 'number') return this.correctTo(0);
    this.#charge = 0;
    if (settled > 0) return this.#reservations!.correct(this, -settled);
  }

  /** Frees the slots of a holder that may never do so itself, unless it does within their lease. */
  limitToLease(why: string): void {
    if (this.holdsSlots) this.#tenure!.endIn(this.#claim.rule.periodMs, why);
  }

  /** For a caller that left before it got this. */
  giveUp(): void {
    if (this.close('given-up')) this.#reservations!.giveUp(this, 0);
  }

  /** For a caller that will ask again. A turn that it waited for goes to the next in the queue. */
  takeBack(): void {
    if (this.#outcome.delayMs > 0) this.giveUp();
    else void (this.holdsSlots ? this.release() : this.correctTo(0));
  }

  /** Undoes `giveUp` on a window. */
  chargeAgain(): void {
    if (this.#charge !== 'given-up') return;
    this.#charge = 'open';
    void this.#reservations!.correct(this, this.#claim.amount);
  }

  private correctTo(cost: number): MaybePromise<void> {
    if (this.close(cost)) return this.#reservations!.correct(this, cost - this.#claim.amount);
  }

  /** Gives false if it was not open. */
  private close(charge: 'given-up' | number): boolean {
    if (this.#charge !== 'open') return false;
    this.#charge = charge;
    this.#tenure?.end();
    return true;
  }
}

/** Rejects as soon as the caller's signal aborts, though a lookup or the storage may still owe its answer. */
export function unlessAborted(receipts: MaybePromise<Receipt[]>, caller: Caller): MaybePromise<Receipt[]> {
  if (!(receipts instanceof Promise)) return receipts;
  const { signal } = caller;
  if (!signal) return receipts;
  return new Promise((resolve, reject) => {
    const stopListening = onAbort(signal, () => reject(signal.reason));
    if (signal.aborted) reject(signal.reason);
    void receipts
      .then((late) => (signal.aborted ? late.forEach((each) => each.giveUp()) : resolve(late)), reject)
      .finally(stopListening);
  });
}

/** Of the receipts that refuse, a suspension, or else the one that holds the caller up for longest. */
export function refusalAmong(receipts: readonly Receipt[]): Receipt | undefined {
  let longest: Receipt | undefined;
  for (const receipt of receipts) {
    if (receipt.allowed) continue;
    if (receipt.limit === 0) return receipt;
    if (!longest || receipt.retryAfterMs > longest.retryAfterMs) longest = receipt;
  }
  return longest;
}

/** Throws for the refusal among the receipts, if there is one. */
export function throwIfRefused(receipts: readonly Receipt[], Exception?: ExceptionClass): void {
  const refusal = refusalAmong(receipts);
  if (refusal) throw exceptionFor(refusal, Exception);
}

type ExceptionClass = new (policy: string, retryAfterMs: number, isCostTooHigh: boolean) => LimitException;

/** The exception for a refusal. A suspended key, whose limit is 0, can never pass either, but not for its cost. */
export const exceptionFor = (
  { name, retryAfterMs, limit }: Decision,
  Exception: ExceptionClass = RateLimitException,
): LimitException => new Exception(name, retryAfterMs, retryAfterMs === Infinity && limit > 0);
