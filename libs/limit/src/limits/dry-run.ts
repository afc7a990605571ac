// All that sets a dry run apart. It is decided after the enforced limits, alone, and its answer is only reported.
import type { LimitSettings } from '../config/limit-schema.js';
import { isRefusal, type Outcome, revised } from '../storage/outcome.js';
import type { Rule } from '../storage/rule.js';

export const isDryRun = ({ dryRun }: LimitSettings): boolean => dryRun === true;

/** It must leave no block for the day when it is enforced, and fail no request in an outage. */
export const ruleOfDryRun = (rule: Rule): Rule => ({
  ...rule,
  blockForMs: 0,
  onStorageError: rule.onStorageError === 'deny' ? 'local' : rule.onStorageError,
});

/** Nobody is held, so endless patience would run up an endless debt, and no slot is waited for. */
export const patienceOfDryRun = (rule: Rule, maxWaitMs: number): number =>
  rule.algorithm.reservesTurns && maxWaitMs < Number.MAX_SAFE_INTEGER ? maxWaitMs : 0;

/** Whether an enforced limit would have refused a caller who waits for up to `maxWaitMs`. */
export const wouldRefuse = (outcome: Outcome, maxWaitMs: number): boolean =>
  isRefusal(outcome) &&
  (maxWaitMs < Number.MAX_SAFE_INTEGER || outcome.blocked > 0 || outcome.delayMs === Infinity);

/** The outcome as the caller gets it. */
export const waived = (outcome: Outcome): Outcome =>
  revised(outcome, { verdict: isRefusal(outcome) ? 'passed' : outcome.verdict, delayMs: 0 });
