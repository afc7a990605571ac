import type { Outcome } from '../storage/outcome.js';
import { readCost } from './arguments.js';
import type { Answer, Claim } from './claim.js';
import { PlainDecision } from './plain-decision.js';
import type { Reservations } from './waiting/reservations.js';

/** A decision that keeps its whole answer, for the guard, for slots, and for corrections that go through Redis. */
export class Receipt extends PlainDecision implements Answer {
  readonly #claim: Claim;
  readonly #outcome: Outcome;
  /** Absent once there is nothing to correct. */
  #reservations: Reservations | undefined;
  #givenUpTo: Reservations | undefined;
  #followers: readonly Receipt[] | undefined;

  constructor(claim: Claim, outcome: Outcome, waitedMs: number, reservations?: Reservations) {
    super(claim.limit, claim.plan, claim.clientKey, claim.amount, outcome, waitedMs);
    this.#claim = claim;
    this.#outcome = outcome;
    this.#reservations = outcome.verdict === 'charged' ? reservations : undefined;
    if (this.holdsSlots) claim.limit.counters.slotsInUse += claim.amount;
  }

  get claim(): Claim {
    return this.#claim;
  }

  get outcome(): Outcome {
    return this.#outcome;
  }

  get holdsSlots(): boolean {
    return this.#reservations !== undefined && this.#claim.rule.algorithm.kind === 'slots';
  }

  override get release(): () => Promise<void> {
    return async () => {
      if (this.holdsSlots) await this.#close()!.correct(this, -this.#claim.amount);
    };
  }

  override async settle(cost: number): Promise<void> {
    const difference = readCost(cost) - this.#claim.amount;
    const own = this.holdsSlots ? undefined : this.#close()?.correct(this, difference);
    await Promise.all([own, ...(this.#followers ?? []).map((follower) => follower.settle(cost))]);
  }

  /** Makes other receipts settle for whatever this one does. */
  followedBy(followers: readonly Receipt[]): this {
    this.#followers = followers;
    return this;
  }

  /** For a caller that left before it got this. */
  giveUp(): void {
    const reservations = this.#close();
    reservations?.giveUp(this, 0);
    this.#givenUpTo ??= reservations;
  }

  /** Undoes `giveUp` on a window. */
  chargeAgain(): void {
    void this.#givenUpTo?.correct(this, this.#claim.amount);
    [this.#reservations, this.#givenUpTo] = [this.#givenUpTo, undefined];
  }

  #close(): Reservations | undefined {
    const reservations = this.#reservations;
    const { counters } = this.#claim.limit;
    if (this.holdsSlots) counters.slotsInUse = Math.max(0, counters.slotsInUse - this.#claim.amount);
    this.#reservations = undefined;
    return reservations;
  }
}

/** Of the receipts that refuse, the one that holds the caller up for longest. */
export function refusalAmong(receipts: readonly Receipt[]): Receipt | undefined {
  let longest: Receipt | undefined;
  for (const receipt of receipts) {
    if (!receipt.allowed && !(longest && longest.retryAfterMs >= receipt.retryAfterMs)) longest = receipt;
  }
  return longest;
}
