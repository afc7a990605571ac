import { undecided } from '../storage/decide.js';
import { chargeTimeOf } from '../storage/key-state.js';
import { operationOn } from '../storage/operation.js';
import type { Outcome } from '../storage/outcome.js';
import { storedKey } from '../storage/stored-key.js';
import { readCost } from './arguments.js';
import type { Limit } from './limit.js';
import type { Plan } from './plan.js';
import type { Decision } from './rate-limiter.js';

/** The figures of an outcome, and the little that a `settle` in memory needs. The short way makes no more than this. */
export class PlainDecision implements Decision {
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
  /** Absent once there is nothing to correct. */
  #charged: Limit | undefined;
  readonly #plan: Plan;
  readonly #cost: number;
  readonly #at: number;
  #signal: AbortSignal | undefined;

  constructor(limit: Limit, plan: Plan, key: string, cost: number, outcome: Outcome, waitedMs: number) {
    const { rule, blocked, source } = outcome;
    const { algorithm } = rule;
    const allowed = outcome.verdict !== 'refused';
    const most = plan.isUnlimited ? Infinity : rule.limit;
    const used = algorithm.used(outcome, rule);
    const resetInMs = algorithm.resetIn ? Math.max(algorithm.resetIn(outcome), blocked) : outcome.idleInMs;
    this.allowed = allowed;
    this.name = limit.name;
    this.key = key;
    this.limit = most;
    this.remaining = blocked > 0 ? 0 : Math.max(0, Math.floor(most + rule.tolerance - used));
    this.used = used;
    this.retryAfterMs = allowed ? 0 : Math.ceil(outcome.delayMs);
    // A trillionth is rounding noise.
    this.resetAfterMs = Math.max(0, Math.ceil(resetInMs * (1 - 1e-12) - waitedMs));
    this.waitedMs = waitedMs;
    this.degraded = source === 'fallback' || source === 'policy' || plan.isUnknown;
    this.#charged = allowed ? limit : undefined;
    this.#plan = plan;
    this.#cost = cost;
    this.#at = chargeTimeOf(outcome);
  }

  get signal(): AbortSignal {
    return (this.#signal ??= new AbortController().signal);
  }

  /** A getter, so that `const { release } = decision` works. */
  get release(): () => Promise<void> {
    return async () => {};
  }

  async settle(cost: number): Promise<void> {
    const difference = readCost(cost) - this.#cost;
    const limit = this.#charged;
    if (!limit) return;
    this.#charged = undefined;
    const ref = { rule: limit.planAfter(this.#plan, this.key).rule, key: storedKey(this.key) };
    await limit.runtime.session.limits.run(
      [operationOn(ref, 'settle', difference, undecided(ref, this.#at))],
      () => {},
    );
  }
}
