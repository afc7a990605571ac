import { Warnings } from '../../log.js';
import { KeyMap } from '../../storage/key-map.js';
import { type KeyRef, type Operation, operationOn } from '../../storage/operation.js';
import type { Outcome } from '../../storage/outcome.js';
import { ownRef } from '../../storage/stored-key.js';
import type { Clock } from '../../time/clock.js';

/** For each cause, so that no flood of lockouts crowds out what the app asks for. */
const MOST_KEYS = 10_000;
const DONE_BY = { app: 'blocked or reset', blockFor: 'locked out by blockFor' };

type Cause = keyof typeof DONE_BY;

/** What is still to be done to one key: first the lift, then the block. */
export interface Pending extends KeyRef {
  /** Of the first amendment. */
  readonly cause: Cause;
  readonly lift: 'reset' | 'unblock' | undefined;
  readonly blockedUntil: number;
  isOnItsWay: boolean;
}

/** The blocks, lockouts and resets that were made while Redis was unavailable, until it has them. */
export class PendingAmendments {
  private readonly byKey = new KeyMap<Pending>();
  private readonly sizes = { app: 0, blockFor: 0 };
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

  hasReset(ref: KeyRef): boolean {
    return this.byKey.get(ref)?.lift === 'reset';
  }

  /** Takes note of what was decided without Redis. */
  add(operation: Operation, { verdict, blocked }: Outcome): void {
    const { kind, amount, rule } = operation;
    if (kind === 'block') this.put(operation, 'app', undefined, amount);
    else if (kind === 'unblock' || kind === 'reset') this.put(operation, 'app', kind, 0);
    // All of a lockout is left only at the refusal that begins it.
    else if (kind === 'take' && verdict === 'refused' && blocked > 0 && blocked === rule.blockForMs)
      this.put(operation, 'blockFor', undefined, blocked);
  }

  dropExpired(): void {
    const now = this.clock.now();
    for (const pending of this.all()) if (!pending.lift && pending.blockedUntil <= now) this.remove(pending);
  }

  operationsOf(pending: Pending): Operation[] {
    const block = operationOn(pending, 'block', Math.max(0, pending.blockedUntil - this.clock.now()));
    return pending.lift ? [operationOn(pending, pending.lift), block] : [block];
  }

  /** For when the process is about to end. */
  warnOfLoss(): void {
    this.dropExpired();
    if (this.size > 0)
      this.warnings.once(
        `The app closed while Redis was unavailable: the blocks or resets of ${this.size} keys never reached it`,
      );
  }

  /** Gives false if the key has been amended again meanwhile. */
  remove(pending: Pending): boolean {
    if (this.byKey.get(pending) !== pending) return false;
    this.byKey.delete(pending);
    this.sizes[pending.cause]--;
    return true;
  }

  private put(ref: KeyRef, cause: Cause, lift: Pending['lift'], blockMs: number): void {
    const earlier = this.byKey.get(ref);
    if (!earlier && this.sizes[cause] >= MOST_KEYS) {
      return this.warnings.once(
        `Over ${MOST_KEYS} keys were ${DONE_BY[cause]} while Redis was unavailable: the rest hold only in this process, and only during outages`,
      );
    }
    if (!earlier) this.sizes[cause]++;
    const pending = {
      ...ownRef(ref),
      cause: earlier?.cause ?? cause,
      lift: earlier?.lift === 'reset' ? earlier.lift : (lift ?? earlier?.lift),
      blockedUntil: lift
        ? -Infinity
        : Math.max(earlier?.blockedUntil ?? -Infinity, this.clock.now() + blockMs),
      isOnItsWay: false,
    };
    this.byKey.set(pending, pending);
  }
}
