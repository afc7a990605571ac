import { PaceExceededException } from '../exceptions.js';
import { after, type MaybePromise } from '../maybe-async.js';
import type { Admission } from './admission.js';
import { readCost, readKey } from './arguments.js';
import { claimsOf, type Limit, type Wanted } from './limit.js';
import { exceptionFor, type Receipt, throwIfRefused, unlessAborted } from './receipt.js';
import type { Caller } from './waiting/waiting-caller.js';

/** Frees the concurrency slots that a paced attempt holds. It is safe to call twice. */
export type ReleaseSlots = () => void;

function releaseOf(receipts: readonly Receipt[]): ReleaseSlots | undefined {
  throwIfRefused(receipts, PaceExceededException);
  const slots = receipts.filter(({ holdsSlots }) => holdsSlots);
  return slots.length > 0 ? () => slots.forEach(({ release }) => void release()) : undefined;
}

/** The limits of one method's `@Pace` decorators, which are all charged or none. */
export class Pacer {
  constructor(
    private readonly admission: Admission,
    private readonly limits: readonly Limit[],
  ) {}

  /**
   * Takes a key and a cost for each limit. Gives a promise only if it has to wait, and reads `caller.signal` only
   * then. Throws or rejects with a `PaceExceededException`.
   */
  take(
    keys: readonly unknown[],
    costs: readonly unknown[],
    caller: Caller,
  ): MaybePromise<ReleaseSlots | undefined> {
    const { admission, limits } = this;
    const decision =
      limits.length === 1 && admission.admitAtOnce(limits[0], readKey(keys[0]), readCost(costs[0]), false);
    if (decision && !decision.allowed) throw exceptionFor(decision, PaceExceededException);
    if (decision) return undefined;

    // A step decides a key once. Where two decorators of one limit give the same key, the higher cost is charged.
    const wanted: Wanted[] = [];
    limits.forEach((limit, i) => {
      const [key, cost] = [readKey(keys[i]), readCost(costs[i])];
      const same = wanted.find((each) => each.limit === limit && each.key === key);
      if (same) same.cost = Math.max(same.cost, cost);
      else wanted.push({ limit, key, cost });
    });
    const receipts = after(claimsOf(wanted), (claims) => admission.admit(claims, caller));
    return after(unlessAborted(receipts, caller), releaseOf);
  }
}
