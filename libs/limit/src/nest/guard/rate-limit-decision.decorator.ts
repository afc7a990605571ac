import { createParamDecorator, type ExecutionContext, type Type } from '@nestjs/common';
import type { Admitted } from '../../limits/admission.js';
import type { Decision } from '../../limits/rate-limiter.js';
import type { Receipt } from '../../limits/receipt.js';
import { transportOf } from '../transports/index.js';

const WANTED = Symbol('@RateLimitDecision');
const admittedByToken = new WeakMap<object, Admitted & { readonly hasOwnRate: boolean }>();

/** A handler's `settle` must also work where the limit was skipped, or the module is disabled. */
const unlimited = (name = ''): Decision => ({
  allowed: true,
  name,
  key: '',
  limit: Infinity,
  remaining: Infinity,
  used: 0,
  retryAfterMs: 0,
  resetAfterMs: 0,
  waitedMs: 0,
  degraded: false,
  settle: () => Promise.resolve(),
  release: () => Promise.resolve(),
});

const tokenOf = (context: ExecutionContext): object | undefined =>
  transportOf(context).token(context.getArgs());

/**
 * The route's own rates come first: a handler that settles its tokens does not mean the app's quota of calls. Nor does
 * it while its own rate is skipped, or is made a dry run by an override or a lookup.
 */
const rankOf = ({ claim: { rule, plan } }: Receipt): number =>
  rule.algorithm.kind === 'slots' ? 2 : Number(plan.settings.always === true);
const tightestOf = (receipts: readonly Receipt[]): Receipt | undefined =>
  receipts.toSorted((a, b) => rankOf(a) - rankOf(b) || a.remaining - b.remaining)[0];

const decisionParameter = createParamDecorator((name: string | undefined, context): Decision => {
  const { enforced = [], dryRuns = [], hasOwnRate } = admittedByToken.get(tokenOf(context)!) ?? {};
  if (name !== undefined)
    return [...enforced, ...dryRuns].find((each) => each.name === name) ?? unlimited(name);
  const mayBeMeant = (receipt: Receipt): boolean => !hasOwnRate || rankOf(receipt) === 0;
  const tightest = tightestOf(enforced.filter(mayBeMeant)) ?? tightestOf(dryRuns.filter(mayBeMeant));
  return (
    tightest?.followedBy(dryRuns.filter((each) => each !== tightest && rankOf(each) <= rankOf(tightest))) ??
    unlimited()
  );
});

/** Gives a handler the `Decision` of the named limit or, with no name, of the enforced rate with the least left. */
export function RateLimitDecision(name?: string): ParameterDecorator {
  return (prototype, method, index) => {
    const type = prototype.constructor as Type;
    Reflect.defineMetadata(WANTED, [...decisionsWantedBy(type), name], type);
    decisionParameter(name)(prototype, method, index);
  };
}

/** @internal The argument of each `@RateLimitDecision` in a class. */
export const decisionsWantedBy = (type: Type): (string | undefined)[] =>
  Reflect.getMetadata(WANTED, type) ?? [];

/** @internal Takes what all the request's guards have admitted so far. */
export function keepDecisions(context: ExecutionContext, admitted: Admitted, hasOwnRate: boolean): void {
  const token = tokenOf(context);
  if (token) admittedByToken.set(token, { ...admitted, hasOwnRate });
}
