import { createParamDecorator, type ExecutionContext, type Type } from '@nestjs/common';
import type { Decision } from '../../limits/rate-limiter.js';
import type { Receipt } from '../../limits/receipt.js';
import { onAbort } from '../../time/abort.js';
import { transportOf } from '../transports/index.js';
import type { Holdings } from './holdings.js';

const WANTED = Symbol('@RateLimitDecision');
const keptByToken = new WeakMap<object, { holdings: Holdings; hasOwnRate: boolean }>();

const tokenOf = (context: ExecutionContext): object | undefined =>
  transportOf(context).token(context.getArgs());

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
const isDryRun = ({ claim }: Receipt): boolean => !claim.plan.isEnforced;

/** Not `AbortSignal.any`: Node never frees one of those that has a listener, unless it aborts. */
function signalOf(slots: readonly Receipt[]): AbortSignal {
  const controller = new AbortController();
  for (const { signal } of slots) {
    if (signal.aborted) controller.abort(signal.reason);
    else onAbort(signal, () => controller.abort(signal.reason));
  }
  return controller.signal;
}

/**
 * The `followers` settle with it, and its signal stands for all the request's slots. Both are found when they are
 * used, as an event that is held is charged anew after its handler's arguments have been made.
 */
function decisionOf(receipt: Receipt, followers: readonly Receipt[], holdings: Holdings): Decision {
  const names = [receipt, ...followers].map(({ name }) => name);
  const settle = async (cost: number): Promise<void> => {
    await Promise.all(
      holdings.receipts.filter(({ name }) => names.includes(name)).map((each) => each.settle(cost)),
    );
  };
  let signal: AbortSignal | undefined;
  return Object.defineProperties(
    { ...(receipt as Decision) },
    {
      settle: { value: settle },
      release: { value: receipt.release },
      signal: { get: () => (signal ??= signalOf(holdings.slots)) },
    },
  );
}

const decisionParameter = createParamDecorator((name: string | undefined, context): Decision => {
  const { holdings, hasOwnRate } = keptByToken.get(tokenOf(context)!) ?? {};
  const mayBeMeant = (receipt: Receipt): boolean =>
    name === undefined ? !hasOwnRate || rankOf(receipt) === 0 : receipt.name === name;
  const candidates = holdings?.receipts.filter(mayBeMeant) ?? [];
  const [meant] = candidates.toSorted(
    (a, b) => Number(isDryRun(a)) - Number(isDryRun(b)) || rankOf(a) - rankOf(b) || a.remaining - b.remaining,
  );
  if (!meant) return unlimited(name);
  const followers = candidates.filter((each) => isDryRun(each) && rankOf(each) <= rankOf(meant));
  return decisionOf(meant, followers, holdings!);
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

/** @internal Lets the handler's parameters find what the request's guards have admitted. */
export function keepDecisions(context: ExecutionContext, holdings: Holdings, hasOwnRate: boolean): void {
  const token = tokenOf(context);
  if (token) keptByToken.set(token, { holdings, hasOwnRate });
}
