import type { Outcome } from '../storage/outcome.js';
import { readCost } from './arguments.js';
import type { Answer, Claim } from './claim.js';
import type { Decision } from './rate-limiter.js';
import type { Reservations } from './waiting/reservations.js';

/** An answer as the caller sees it, and the one correction that the caller may make. */
export class Receipt implements Decision, Answer {
  readonly allowed: boolean;
  readonly name: string;
  readonly key: string;
  readonly limit: number;
  readonly remaining: number;
  readonly used: number;
  readonly retryAfterMs: number;
  readonly resetAfterMs: number;
  readonly waitedMs: number;
  readonly degraded: boolean;
  readonly #claim: Claim;
  readonly #outcome: Outcome;
  /** Absent once there is nothing to correct. */
  #reservations: Reservations | undefined;
  #followers: readonly Receipt[] | undefined;

  constructor(claim: Claim, outcome: Outcome, waitedMs: number, reservations?: Reservations) {
    const { rule, verdict, blocked } = outcome;
    const { algorithm } = rule;
    const used = algorithm.used(outcome, rule);
    const resetInMs = algorithm.resetIn ? Math.max(algorithm.resetIn(outcome), blocked) : outcome.idleInMs;
    this.allowed = verdict !== 'refused';
    this.name = claim.limit.name;
    this.key = claim.clientKey;
    this.limit = claim.plan.isUnlimited ? Infinity : rule.limit;
    this.remaining = blocked > 0 ? 0 : Math.max(0, Math.floor(this.limit + rule.tolerance - used));
    this.used = used;
    this.retryAfterMs = this.allowed ? 0 : Math.ceil(outcome.delayMs);
    // A trillionth is rounding noise.
    this.resetAfterMs = Math.max(0, Math.ceil(resetInMs * (1 - 1e-12) - waitedMs));
    this.waitedMs = waitedMs;
    this.degraded = outcome.source === 'fallback' || outcome.source === 'policy';
    this.#claim = claim;
    this.#outcome = outcome;
    this.#reservations = verdict === 'charged' ? reservations : undefined;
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

  /** A getter, so that `const { release } = decision` works. */
  get release(): () => Promise<void> {
    return async () => {
      if (this.holdsSlots) await this.#close()!.correct(this, -this.#claim.amount);
    };
  }

  async settle(cost: number): Promise<void> {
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
    this.#close()?.giveUp(this, 0);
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
