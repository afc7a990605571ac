import { Warnings } from '../../log.js';
import { KeyMap } from '../../storage/key-map.js';
import { type KeyRef, type Operation, operationOn } from '../../storage/operation.js';
import { ownRef } from '../../storage/stored-key.js';
import type { Clock } from '../../time/clock.js';

const MOST_KEYS = 10_000;

/** What is still to be done to one key: first the lift, then the block. */
export interface Pending extends KeyRef {
  readonly lift: 'reset' | 'unblock' | undefined;
  readonly blockedUntil: number;
  isOnItsWay: boolean;
}

/** The blocks and resets that were made while Redis was unavailable, until it has them. */
export class PendingAmendments {
  private readonly byKey = new KeyMap<Pending>();
  private readonly warnings = new Warnings();

  constructor(private readonly clock: Clock) {}

  get size(): number {
    return this.byKey.size;
  }

  get(ref: KeyRef): Pending | undefined {
    return this.byKey.get(ref);
  }

  all(): Pending[] {
    return this.byKey.values();
  }

  add(operation: Operation): void {
    const { kind, amount } = operation;
    if (kind !== 'block' && kind !== 'unblock' && kind !== 'reset') return;
    const earlier = this.byKey.get(operation);
    if (!earlier && this.size >= MOST_KEYS) {
      return this.warnings.once(
        `Over ${MOST_KEYS} keys were blocked or reset while Redis was unavailable: the rest hold only in this process, and only during outages`,
      );
    }
    const lift = kind === 'block' || earlier?.lift === 'reset' ? earlier?.lift : kind;
    const blockedUntil =
      kind === 'block' ? Math.max(earlier?.blockedUntil ?? -Infinity, this.clock.now() + amount) : -Infinity;
    const pending = { ...ownRef(operation), lift, blockedUntil, isOnItsWay: false };
    this.byKey.set(pending, pending);
  }

  operationsOf(pending: Pending): Operation[] {
    const block = operationOn(pending, 'block', Math.max(0, pending.blockedUntil - this.clock.now()));
    return pending.lift ? [operationOn(pending, pending.lift), block] : [block];
  }

  /** For when the process is about to end. */
  warnOfLoss(): void {
    if (this.size > 0)
      this.warnings.once(
        `The app closed while Redis was unavailable: the blocks or resets of ${this.size} keys never reached it`,
      );
  }

  /** Gives false if the key has been amended again meanwhile. */
  remove(pending: Pending): boolean {
    const isLatest = this.byKey.get(pending) === pending;
    if (isLatest) this.byKey.delete(pending);
    return isLatest;
  }
}
