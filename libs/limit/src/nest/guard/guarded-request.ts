import type { ExecutionContext } from '@nestjs/common';
import { LimitException, RateLimitException } from '../../exceptions.js';
import type { Admitted } from '../../limits/admission.js';
import type { Caller, Claim } from '../../limits/claim.js';
import { type Receipt, refusalAmong } from '../../limits/receipt.js';
import { after, type MaybePromise, never } from '../../maybe-async.js';
import { addToBill } from '../bill.js';
import { rawOf } from '../transports/http-response.js';
import { http } from '../transports/http.js';
import { refuse, transportOf } from '../transports/index.js';
import type { Transport } from '../transports/transport.js';
import { departureOf } from '../transports/connection.js';
import type { GuardScope } from './guard-scope.js';
import { keepDecisions } from './rate-limit-decision.decorator.js';
import { refundWhenFinished } from './refund.js';
import { RequestClaims } from './request-claims.js';
import type { Route } from './route.js';
import type { Routes } from './routes.js';
import { holdSlots } from './slot-hold.js';

/** All the guards of one request get the same context, so it carries what the earlier ones admitted. */
const ADMITTED = Symbol('admitted');
type Context = ExecutionContext & { [ADMITTED]?: Admitted };

const NONE: readonly Receipt[] = [];

/** One request's way through one guard: choose its limits, decide, answer. */
export class GuardedRequest implements Caller {
  private readonly transport: Transport;
  private readonly args: unknown[];
  private departure: AbortSignal | undefined = undefined;

  constructor(
    private readonly routes: Routes,
    private readonly route: Route,
    private readonly scope: GuardScope,
    private readonly context: Context,
  ) {
    this.transport = transportOf(context);
    this.args = context.getArgs();
  }

  /** Aborts when the client leaves. */
  get signal(): AbortSignal | undefined {
    const connection = this.transport.connection(this.args);
    return (this.departure = connection && departureOf(connection));
  }

  pass(): MaybePromise<boolean> {
    const { routes, route, scope } = this;
    if (!routes.runtime.enabled || !(this.transport.isLimitedByDefault || route.asksFor(scope))) return true;
    try {
      const claims = this.choose();
      const admitted =
        claims instanceof Promise ? claims.then((made) => this.decide(made)) : this.decide(claims);
      return admitted instanceof Promise ? this.answerLater(admitted) : this.answer(admitted);
    } catch (error) {
      return this.fail(error);
    }
  }

  private choose(): MaybePromise<Claim[]> {
    const { routes, route, context } = this;
    const claims = new RequestClaims(routes, route, context, this.transport, context[ADMITTED]);
    return claims.from(route.choicesFor(this.scope));
  }

  private decide(claims: Claim[]): MaybePromise<Admitted> {
    const { admission } = this.routes;
    if (claims.length !== 1 || !claims[0].plan.isPlain) return admission.admit(claims, this);
    return after(admission.admitAlone(claims[0], this), onlyEnforced);
  }

  /** Throws a refusal. */
  private answer(admitted: Admitted): true {
    const { routes, route, context, transport, args } = this;
    const earlier = context[ADMITTED];
    const all = earlier ? joined(earlier, admitted) : admitted;
    const response = transport.response(args);
    if (response) routes.writeHeaders(response, all.enforced);
    const refusal = refusalAmong(admitted.enforced);
    if (refusal) throw new RateLimitException(refusal.name, refusal.retryAfterMs);

    context[ADMITTED] = all;
    const receipts =
      admitted.dryRuns.length === 0 ? admitted.enforced : [...admitted.enforced, ...admitted.dryRuns];
    for (const receipt of receipts) if (receipt.claim.rule.algorithm.isBilled) addToBill(context, receipt);
    if (transport === http) refundWhenFinished(routes.runtime, receipts, response!);
    if (receipts.some(holdsSlots)) holdSlots(routes, route, context, receipts.filter(holdsSlots));
    if (route.keepsDecisions) keepDecisions(context, all, route.hasOwnRate);
    return true;
  }

  /** While the guard waited, the client may have left or middleware may have answered it. Nest must not answer then. */
  private answerLater(pending: Promise<Admitted>): Promise<boolean> {
    const isHttp = this.transport === http;
    const isAnswered = (): boolean => isHttp && rawOf(http.response(this.args)!).writableEnded;
    const fail = (error: unknown): MaybePromise<boolean> => {
      if (this.departure?.aborted) return isHttp ? never() : false;
      return isAnswered() ? never() : this.fail(error);
    };
    return pending.then((admitted) => {
      try {
        this.answer(admitted);
      } catch (error) {
        return fail(error);
      }
      return isAnswered() ? never() : true;
    }, fail);
  }

  private fail(error: unknown): MaybePromise<boolean> {
    if (!(error instanceof LimitException)) throw error;
    return refuse({ exception: error, context: this.context, runtime: this.routes.runtime }, () =>
      this.pass(),
    );
  }
}

const holdsSlots = (receipt: Receipt): boolean => receipt.holdsSlots;
const onlyEnforced = (receipt: Receipt): Admitted => ({ enforced: [receipt], dryRuns: NONE });
const joined = (a: Admitted, b: Admitted): Admitted => ({
  enforced: [...a.enforced, ...b.enforced],
  dryRuns: [...a.dryRuns, ...b.dryRuns],
});
