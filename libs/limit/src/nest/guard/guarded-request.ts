import type { ExecutionContext } from '@nestjs/common';
import { limitKey } from '../../backlog/step.js';
import type { RequestContext } from '../../context/request-context.js';
import { LimitException } from '../../exceptions.js';
import type { Admitted } from '../../limits/admission.js';
import type { Caller, Claim } from '../../limits/claim.js';
import { claimsOf, type Wanted } from '../../limits/limit.js';
import { type Receipt, throwIfRefused } from '../../limits/receipt.js';
import { after, type MaybePromise, never } from '../../maybe-async.js';
import { addToBill, refundBill } from '../bill.js';
import { contextOf } from '../context/propagation.js';
import { shedRequestOf } from '../shedding/shed-requests.js';
import { departureOf } from '../transports/connection.js';
import { passEvent } from '../transports/events.js';
import { isAnswered, rawOf } from '../transports/http-response.js';
import { http } from '../transports/http.js';
import { refuse, transportOf } from '../transports/index.js';
import { isEvent } from '../transports/rpc.js';
import type { Transport } from '../transports/transport.js';
import { hasDisconnected } from '../transports/websocket.js';
import { isAbandoned } from './departure.js';
import type { GuardScope } from './guard-scope.js';
import { keepDecisions } from './rate-limit-decision.decorator.js';
import { refundWhenFinished } from './refund.js';
import { RequestClaims } from './request-claims.js';
import type { Route } from './route.js';
import type { Routes } from './routes.js';
import { holdSlots, slotHoldOf } from './slot-hold.js';

/** All the guards of one request get the same context, so it carries what the earlier ones admitted. */
const ADMITTED = Symbol('admitted');
type Context = ExecutionContext & { [ADMITTED]?: Admitted };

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

  /** Aborts when the client leaves. It is read only if the request is held. */
  get signal(): AbortSignal | undefined {
    const connection = this.transport.connection(this.args);
    return (this.departure = connection && departureOf(connection));
  }

  get request(): RequestContext | undefined {
    return contextOf(this.context);
  }

  /** Load shedding must not take a wait for a limit, or a refusal, for the dependency's latency. */
  onHeld(): void {
    shedRequestOf(this.context)?.stepAside();
  }

  pass(): MaybePromise<boolean> {
    const { routes, route, scope } = this;
    if (!routes.runtime.enabled || !(this.transport.isLimitedByDefault || route.asksFor(scope))) return true;
    if (isEvent(this.context)) return after(this.choose(), (wanted) => this.holdEvent(wanted));
    try {
      const claims = after(this.choose(), claimsOf);
      if (claims instanceof Promise) return this.answerLater(claims.then((made) => this.decideLater(made)));
      if (claims.length > 0 && isAbandoned(this.context)) return this.drop();
      const admitted = routes.admission.admit(claims, this);
      return admitted instanceof Promise ? this.answerLater(admitted) : this.answer(admitted);
    } catch (error) {
      return this.fail(error);
    }
  }

  private choose(): MaybePromise<readonly Wanted[]> {
    const { routes, route, context } = this;
    const claims = new RequestClaims(routes, route, context, this.transport, context[ADMITTED]);
    return claims.from(route.choicesFor(this.scope));
  }

  /** An event is not refused, but held until it can pass. It has no client that could leave. */
  private holdEvent(wanted: readonly Wanted[]): MaybePromise<boolean> {
    if (wanted.length === 0) return true;
    const { routes, context } = this;
    let earlier: Admitted | undefined;
    let [first, latest]: (readonly Receipt[] | undefined)[] = [];
    const accept = (admitted: Admitted): void => {
      earlier = context[ADMITTED];
      this.answer(admitted);
      latest = receiptsOf(admitted);
      // The handler's arguments may have been made already, with a `Decision` among them.
      for (const receipt of first ?? [])
        receipt.replaceWith(latest.find(({ name }) => name === receipt.name));
      first ??= latest;
    };
    const decide = () =>
      after(claimsOf(wanted), (claims) => after(routes.admission.admit(claims, this), accept));
    const undo = (): void => {
      context[ADMITTED] = earlier;
      slotHoldOf(context)?.drop(latest!);
      for (const receipt of latest!) receipt.takeBack();
    };
    const keys = wanted.map(({ limit, key }) => limitKey(limit.name, key));
    return passEvent(context, routes.runtime, { keys, decide, undo }).then(() => true);
  }

  private decideLater(claims: Claim[]): MaybePromise<Admitted> {
    return this.routes.admission.admit(this.isUnwanted() ? [] : claims, this);
  }

  /** Throws a refusal. */
  private answer(admitted: Admitted): true {
    const { routes, route, context, transport, args } = this;
    const earlier = context[ADMITTED];
    const all = earlier ? joined(earlier, admitted) : admitted;
    const response = transport.response(args);
    if (response) routes.writeHeaders(response, all.enforced);
    throwIfRefused(admitted.enforced);

    context[ADMITTED] = all;
    const receipts = receiptsOf(admitted);
    for (const receipt of receipts) if (receipt.claim.rule.algorithm.isBilled) addToBill(context, receipt);
    if (route.needsOpenSocket && hasDisconnected(args)) refundBill(context);
    if (transport === http) refundWhenFinished(routes.runtime, receipts, response!);
    if (receipts.some(holdsSlots)) holdSlots(routes, route, context, receipts.filter(holdsSlots));
    if (route.keepsDecisions) keepDecisions(context, all, route.hasOwnRate);
    return true;
  }

  private async answerLater(pending: Promise<Admitted>): Promise<boolean> {
    try {
      const admitted = await pending;
      const ending = this.request?.abortReason;
      if (!ending && !this.isUnwanted()) return this.answer(admitted) && this.rejoin();
      for (const receipt of receiptsOf(admitted)) receipt.giveUp();
      throw ending;
    } catch (error) {
      return this.isUnwanted() ? this.drop() : this.fail(error);
    }
  }

  /** Takes the slot of load shedding again, if a wait has given it up. */
  private rejoin(): MaybePromise<true> {
    return after(shedRequestOf(this.context)?.takeSlot(this.context), () => true);
  }

  /** While the guard waited, the client may have left, or middleware such as a timeout may have answered it. */
  private isUnwanted(): boolean {
    const response = this.transport.response(this.args);
    const wasAnswered = response !== undefined && isAnswered(rawOf(response));
    return wasAnswered || this.departure?.aborted === true || isAbandoned(this.context);
  }

  /** Keeps the handler from starting, with nobody to tell. Nest must not answer over HTTP. */
  private drop(): MaybePromise<boolean> {
    refundBill(this.context);
    return this.transport === http ? never() : false;
  }

  private fail(error: unknown): MaybePromise<boolean> {
    const { context, routes } = this;
    this.onHeld();
    if (error instanceof LimitException)
      return refuse({ exception: error, context, runtime: routes.runtime });
    refundBill(context);
    throw error;
  }
}

const holdsSlots = (receipt: Receipt): boolean => receipt.holdsSlots;
const receiptsOf = ({ enforced, dryRuns }: Admitted): readonly Receipt[] =>
  dryRuns.length === 0 ? enforced : [...enforced, ...dryRuns];
const joined = (a: Admitted, b: Admitted): Admitted => ({
  enforced: [...a.enforced, ...b.enforced],
  dryRuns: [...a.dryRuns, ...b.dryRuns],
});
