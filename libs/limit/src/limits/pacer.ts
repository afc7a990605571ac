import { PaceExceededException } from '../exceptions.js';
import { after, type MaybePromise } from '../maybe-async.js';
import type { Admission } from './admission.js';
import { readCost, readKey } from './arguments.js';
import type { Caller } from './claim.js';
import { claimsOf, type Limit, type Wanted } from './limit.js';
import { exceptionFor, type Receipt, throwIfRefused } from './receipt.js';
import { untilAborted } from './waiting/until-aborted.js';

/** Frees the concurrency slots that a paced attempt holds. It is safe to call twice. */
export type ReleaseSlots = () => void;

const holdsSlots = (receipt: Receipt): boolean => receipt.holdsSlots;
const giveUpAll = (receipts: readonly Receipt[]): void => receipts.forEach((receipt) => receipt.giveUp());

function releaseOf(receipts: readonly Receipt[]): ReleaseSlots | undefined {
  throwIfRefused(receipts, PaceExceededException);
  return receipts.some(holdsSlots) ? () => receipts.forEach((receipt) => void receipt.release()) : undefined;
}

/** A step decides a key once. Where two decorators of one limit give the same key, the higher cost is charged. */
function withoutRepeats(wanted: Wanted[]): Wanted[] {
  const costliest = ({ limit, key }: Wanted): Wanted =>
    wanted
      .filter((each) => each.limit === limit && each.key === key)
      .reduce((a, b) => (b.cost > a.cost ? b : a));
  return wanted.length === 1 ? wanted : wanted.filter((each) => each === costliest(each));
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
    const receipts = this.admit(keys, costs, caller);
    return receipts instanceof Promise
      ? untilAborted(receipts, caller.signal, giveUpAll).then(releaseOf)
      : releaseOf(receipts);
  }

  private admit(
    keys: readonly unknown[],
    costs: readonly unknown[],
    caller: Caller,
  ): MaybePromise<Receipt[]> {
    const { admission } = this;
    const wanted = this.limits.map((limit, i) => ({
      limit,
      key: readKey(keys[i]),
      cost: readCost(costs[i]),
    }));
    return after(claimsOf(withoutRepeats(wanted)), (made) =>
      after(admission.admit(made, caller), ({ enforced, dryRuns }) => [...enforced, ...dryRuns]),
    );
  }
}
