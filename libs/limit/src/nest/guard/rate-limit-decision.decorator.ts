import { createParamDecorator, type ExecutionContext, type Type } from '@nestjs/common';
import type { Admitted } from '../../limits/admission.js';
import type { Decision } from '../../limits/rate-limiter.js';
import type { Receipt } from '../../limits/receipt.js';
import { slotHoldOf, tokenOf } from './slot-hold.js';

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
  signal: new AbortController().signal,
  settle: () => Promise.resolve(),
  release: () => Promise.resolve(),
});

/** The route's own rates come first: a handler that settles its tokens does not mean the app's quota of calls. */
const rankOf = ({ claim: { rule, plan } }: Receipt): number =>
  rule.algorithm.isHeld ? 2 : Number(plan.settings.always === true);
const tightestOf = (receipts: readonly Receipt[]): Receipt | undefined =>
  receipts.toSorted((a, b) => rankOf(a) - rankOf(b) || a.remaining - b.remaining)[0];

/** The `followers` settle with it. Its signal stands for all the request's slots, which may have been taken anew since. */
function decisionOf(receipt: Receipt, followers: readonly Receipt[], context: ExecutionContext): Decision {
  const settle = async (cost: number): Promise<void> => {
    await Promise.all([receipt, ...followers].map((each) => each.settle(cost)));
  };
  return Object.defineProperties(
    { ...(receipt as Decision) },
    {
      settle: { value: settle },
      release: { value: receipt.release },
      signal: { get: () => (slotHoldOf(context) ?? receipt).signal },
    },
  );
}

const decisionParameter = createParamDecorator((name: string | undefined, context): Decision => {
  const { enforced = [], dryRuns = [], hasOwnRate } = admittedByToken.get(tokenOf(context)!) ?? {};
  if (name !== undefined) {
    const named = [...enforced, ...dryRuns].find((each) => each.name === name);
    return named ? decisionOf(named, [], context) : unlimited(name);
  }
  const mayBeMeant = (receipt: Receipt): boolean => !hasOwnRate || rankOf(receipt) === 0;
  const tightest = tightestOf(enforced.filter(mayBeMeant)) ?? tightestOf(dryRuns.filter(mayBeMeant));
  if (!tightest) return unlimited();
  const followers = dryRuns.filter((each) => each !== tightest && rankOf(each) <= rankOf(tightest));
  return decisionOf(tightest, followers, context);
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
