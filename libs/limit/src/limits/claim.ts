import type { RequestContext } from '../context/request-context.js';
import type { Runtime } from '../runtime.js';
import { type Operation, operationOn, type Question } from '../storage/operation.js';
import type { Outcome } from '../storage/outcome.js';
import type { Rule } from '../storage/rule.js';
import type { LimitCounters } from './counters.js';
import type { Plan } from './plan.js';

/** What a claim needs to know of its limit. */
export interface ClaimedLimit {
  readonly name: string;
  readonly runtime: Runtime;
  readonly counters: LimitCounters;
  readonly declared: Plan;
  /** The plan in force for an earlier claim, unless the key is counted elsewhere by now. */
  planAfter(earlier: Plan, clientKey: string): Plan;
}

/** What a caller asks of one limit. */
export class Claim implements Operation {
  readonly kind: Question;
  readonly rule: Rule;
  readonly maxWaitMs: number;
  readonly origin = undefined;

  constructor(
    kind: Question,
    readonly limit: ClaimedLimit,
    readonly plan: Plan,
    /** The key as the caller gave it. */
    readonly clientKey: string,
    readonly key: string,
    readonly amount: number,
    maxWaitMs: number,
  ) {
    this.rule = plan.rule;
    const { reservesTurns, isHeld } = plan.rule.algorithm;
    const isWindow = !reservesTurns && !isHeld;
    // A window counts what a key with no limit uses. For the others there is nothing to count.
    this.kind = plan.isUnlimited && !isWindow ? 'check' : kind;
    this.maxWaitMs = isWindow ? 0 : Math.min(maxWaitMs, Number.MAX_SAFE_INTEGER);
  }

  /** The same claim, under the plan that is now in force. */
  renewed(maxWaitMs: number): Claim {
    const { limit, clientKey, key, amount } = this;
    return new Claim('take', limit, limit.planAfter(this.plan, clientKey), clientKey, key, amount, maxWaitMs);
  }

  /** The same claim, as a question that spends nothing. */
  asPeek(): Claim {
    const { limit, plan, clientKey, key, amount, maxWaitMs } = this;
    return new Claim('peek', limit, plan, clientKey, key, amount, maxWaitMs);
  }
}

/** A claim, and what the store made of it. */
export interface Answer {
  readonly claim: Claim;
  readonly outcome: Outcome;
}

export const isRefused = ({ outcome }: Answer): boolean => outcome.verdict === 'refused';

/** The operation that changes a charge by `amount`. */
export const correctionOf = ({ claim, outcome }: Answer, amount: number): Operation =>
  operationOn(
    { rule: claim.limit.planAfter(claim.plan, claim.clientKey).rule, key: claim.key },
    'settle',
    amount,
    outcome,
  );

/** Whoever made the claims. The signal may be costly to make, so it is read only if there is a wait. */
export interface Caller {
  readonly signal?: AbortSignal | undefined;
  /** The request whose end is the end of any wait, if the code does not run in its context yet. */
  readonly request?: RequestContext | undefined;
  /** Called when it begins to wait for a turn or a slot. */
  onHeld?(): void;
}
