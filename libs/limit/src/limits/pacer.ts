import { PaceExceededException } from '../exceptions.js';
import { vetoes } from '../storage/operation.js';
import { readCost, readKey } from './arguments.js';
import { Entry, waitOf } from './entry.js';
import type { Ledger } from './ledger.js';
import type { Limit } from './limit.js';

/** Frees the concurrency slots that a paced attempt holds. It is safe to call twice. */
export type ReleaseSlots = () => void;

/** The limits of one method's `@Pace` decorators, which are all charged or none. */
export class Pacer {
  constructor(
    private readonly ledger: Ledger,
    private readonly limits: readonly Limit[],
  ) {}

  /**
   * Takes a key and a cost for each limit. Gives a promise only if it has to wait, and reads `caller.signal` only
   * then. Throws or rejects with a `PaceExceededException`.
   */
  take(
    keys: readonly unknown[],
    costs: readonly unknown[],
    caller: { readonly signal: AbortSignal | undefined },
  ): ReleaseSlots | undefined | Promise<ReleaseSlots | undefined> {
    const entries = this.limits.map(
      (limit, i) =>
        new Entry('take', limit, readKey(keys[i]), readCost(costs[i]), limit.settings.maxWait ?? 0),
    );
    const answer = (): Promise<undefined> | undefined => {
      const refused = entries.find(vetoes);
      if (refused) throw new PaceExceededException(refused.account.name, Math.ceil(refused.delayMs));
      const waitMs = waitOf(entries);
      return waitMs > 0 ? this.ledger.wait(entries, waitMs, caller.signal).then(() => undefined) : undefined;
    };
    const pending = this.ledger.post(entries);
    return pending ? pending.then(answer) : answer();
  }
}
