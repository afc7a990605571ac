import { type LimitException, RateLimitException } from '../exceptions.js';
import type { Outcome } from '../storage/outcome.js';
import { readCost } from './arguments.js';
import type { Answer, Claim } from './claim.js';
import { PlainDecision } from './plain-decision.js';
import type { Decision } from './rate-limiter.js';
import { Tenure } from './tenure.js';
import type { Reservations } from './waiting/reservations.js';

/** A decision that keeps its whole answer, for the guard, for slots, and for corrections that go through Redis. */
export class Receipt extends PlainDecision implements Answer {
  readonly #claim: Claim;
  readonly #outcome: Outcome;
  /** Absent once there is nothing to correct. */
  #reservations: Reservations | undefined;
  #givenUpTo: Reservations | undefined;
  readonly #tenure: Tenure | undefined;
  #successor: Receipt | undefined;

  constructor(claim: Claim, outcome: Outcome, waitedMs: number, reservations?: Reservations) {
    super(claim.limit, claim.plan, claim.clientKey, claim.amount, outcome, waitedMs);
    this.#claim = claim;
    this.#outcome = outcome;
    this.#reservations = outcome.verdict === 'charged' ? reservations : undefined;
    this.#tenure = this.holdsSlots ? new Tenure(claim, this.release) : undefined;
  }

  get claim(): Claim {
    return this.#claim;
  }

  get outcome(): Outcome {
    return this.#outcome;
  }

  get holdsSlots(): boolean {
    return this.#reservations !== undefined && this.#claim.rule.algorithm.isHeld === true;
  }

  override get signal(): AbortSignal {
    return this.#tenure?.signal ?? super.signal;
  }

  override get release(): () => Promise<void> {
    return async () => {
      if (this.holdsSlots) await this.#close()!.correct(this, -this.#claim.amount);
    };
  }

  override async settle(cost: number): Promise<void> {
    if (this.#successor) return this.#successor.settle(cost);
    const difference = readCost(cost) - this.#claim.amount;
    if (!this.holdsSlots) await this.#close()?.correct(this, difference);
  }

  /** Frees the slots of a holder that may never do so itself, unless it does within this time. */
  takeBackIn(durationMs: number, why: string): void {
    if (this.holdsSlots) this.#tenure!.endIn(durationMs, why);
  }

  /** For a caller that left before it got this. */
  giveUp(): void {
    const reservations = this.#close();
    reservations?.giveUp(this, 0);
    this.#givenUpTo ??= reservations;
  }

  /** For a caller that will ask again. A turn that it waited for goes to the next in the queue. */
  takeBack(): void {
    if (this.#outcome.delayMs > 0) this.giveUp();
    else void this.#close()?.correct(this, -this.#claim.amount);
  }

  /** For one that was taken back: whoever still has it settles the charge that was made in its place. */
  replaceWith(successor: Receipt | undefined): void {
    this.#successor = successor;
  }

  /** Undoes `giveUp` on a window. */
  chargeAgain(): void {
    void this.#givenUpTo?.correct(this, this.#claim.amount);
    [this.#reservations, this.#givenUpTo] = [this.#givenUpTo, undefined];
  }

  #close(): Reservations | undefined {
    const reservations = this.#reservations;
    if (this.holdsSlots) this.#tenure!.end();
    this.#reservations = undefined;
    return reservations;
  }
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
