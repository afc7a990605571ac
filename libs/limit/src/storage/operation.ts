import type { Outcome } from './outcome.js';
import type { Rule } from './rule.js';

/** One allowance: a key of a limit. */
export interface KeyRef {
  readonly rule: Rule;
  /** As `storedKey` gives it. */
  readonly key: string;
}

/** `take` spends `amount` unless it is refused, `peek` only asks, and `check` asks only whether the key is blocked. */
export type Question = 'take' | 'peek' | 'check';

/**
 * - `settle` corrects an earlier take by `amount`. `cancel` does so only if nothing was reserved after that take.
 * - `block` refuses the key for `amount` milliseconds, `unblock` ends that, and `reset` also restores the allowance.
 * - `withdraw` gives up this process's place among those that wait for a slot.
 */
export type Amendment = 'settle' | 'cancel' | 'block' | 'unblock' | 'reset' | 'withdraw';

/** One thing to do to one key. Its key may be a slice of a request, so no store keeps an operation. */
export interface Operation extends KeyRef {
  readonly kind: Question | Amendment;
  readonly amount: number;
  /** How long its caller would wait. Always finite, so that an infinite delay exceeds it. */
  readonly maxWaitMs: number;
  /** The outcome of the take that a `settle` or a `cancel` corrects. */
  readonly origin: Outcome | undefined;
}

export const operationOn = (
  { rule, key }: KeyRef,
  kind: Operation['kind'],
  amount = 0,
  origin?: Outcome,
): Operation => ({ kind, rule, key, amount, maxWaitMs: 0, origin });

/** The same operation, with some of it changed. What else a claim has is left behind. */
export const altered = (
  { kind, rule, key, amount, maxWaitMs, origin }: Operation,
  changes: Partial<Operation>,
): Operation => ({ kind, rule, key, amount, maxWaitMs, origin, ...changes });

export const isQuestion = ({ kind }: Operation): boolean =>
  kind === 'take' || kind === 'peek' || kind === 'check';

export const isLift = ({ kind }: Operation): boolean => kind === 'reset' || kind === 'unblock';

export const isRelease = ({ kind, rule }: Operation): boolean =>
  kind === 'settle' && rule.algorithm.isHeld === true;
