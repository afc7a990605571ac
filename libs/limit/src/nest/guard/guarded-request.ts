import type { ExecutionContext } from '@nestjs/common';
import { limitKey } from '../../backlog/step.js';
import type { RequestContext } from '../../context/request-context.js';
import { LimitException } from '../../exceptions.js';
import { type Claim, claimsOf, type Wanted } from '../../limits/limit.js';
import { type Receipt, throwIfRefused } from '../../limits/receipt.js';
import type { Caller } from '../../limits/waiting/waiting-caller.js';
import { show } from '../../log.js';
import { after, type MaybePromise, never, orElse } from '../../maybe-async.js';
import { addToBill, refundBill } from '../bill.js';
import { contextOf } from '../context/propagation.js';
import { shedRequestOf } from '../shedding/shed-requests.js';
import { departureOf } from '../transports/connection.js';
import { passEvent } from '../transports/events.js';
import { type HttpResponse, isAnswered, onResponseEnd, rawOf } from '../transports/http-response.js';
import { http } from '../transports/http.js';
import { clientOf, refuse, transportOf } from '../transports/index.js';
import { isEvent } from '../transports/rpc.js';
import type { Transport } from '../transports/transport.js';
import type { GuardScope } from './coverage.js';
import { isAbandoned } from './departure.js';
import { type Holder, Holdings, HOLDINGS } from './holdings.js';
import { keepDecisions } from './rate-limit-decision.decorator.js';
import { writeHeaders } from './rate-limit-headers.js';
import { RequestClaims } from './request-claims.js';
import type { Route } from './route.js';
import type { Routes } from './routes.js';

/** One request's way through one guard: choose its limits, decide, answer. */
export class GuardedRequest implements Caller {
  private readonly transport: Transport;
  private readonly response: HttpResponse | undefined;
  private readonly holdings: Holdings;
  private departure: AbortSignal | undefined = undefined;

  constructor(
    private readonly routes: Routes,
    private readonly route: Route,
    private readonly context: ExecutionContext & Holder,
  ) {
    this.transport = transportOf(context);
    this.response = this.transport.response(context.getArgs());
    this.holdings = context[HOLDINGS] ??= new Holdings(routes.admission, route, context);
  }

  /** Aborts when the client leaves. It is read only if the request is held. */
  get signal(): AbortSignal | undefined {
    const client = clientOf(this.context);
    return (this.departure = client && departureOf(client));
  }

  get request(): RequestContext | undefined {
    return contextOf(this.context);
  }

  /** Load shedding must not take a wait for a limit, or a refusal, for the dependency's latency. */
  onHeld(): void {
    shedRequestOf(this.context)?.stepAside();
  }

  pass(scope: GuardScope): MaybePromise<boolean> {
    const { routes, route, context } = this;
    if (!this.transport.isLimitedByDefault && !route.asksFor(scope)) return true;
    if (isEvent(context)) {
      const chosen = orElse(() => this.choose(scope), this.failUnbilled.bind(this));
      return route.arrivals.inOrder(routes.runtime, chosen, (wanted) => this.holdEvent(wanted));
    }
    try {
      const claims = after(this.choose(scope), claimsOf);
      if (claims instanceof Promise) return this.answerLater(this.decideLater(claims));
      if (claims.length > 0 && isAbandoned(context)) return this.drop();
      const receipts = routes.admission.admit(claims, this);
      return receipts instanceof Promise ? this.answerLater(receipts) : this.answer(receipts);
    } catch (error) {
      return this.fail(error);
    }
  }

  private choose(scope: GuardScope): MaybePromise<readonly Wanted[]> {
    const { routes, route, context, transport, holdings } = this;
    const request = transport.request(context.getArgs());
    const claims = new RequestClaims(routes, route, context, request, transport.origin(request));
    return claims.from(route.choicesFor(scope), holdings.receipts);
  }

  /** An event is not refused, but held until it can pass. It has no client that could leave. */
  private holdEvent(wanted: readonly Wanted[]): MaybePromise<boolean> {
    if (wanted.length === 0) return true;
    const { routes, context, holdings } = this;
    const decide = () =>
      after(claimsOf(wanted), (claims) => routes.admission.admit(claims, this, (made) => this.answer(made)));
    const undo = (): void => {
      const own = holdings.receipts.filter(({ name }) => wanted.some(({ limit }) => limit.name === name));
      holdings.receipts = holdings.receipts.filter((receipt) => !own.includes(receipt));
      for (const receipt of own) receipt.takeBack();
    };
    const keys = wanted.map(({ limit, key }) => limitKey(limit.name, key));
    return passEvent(context, routes.runtime, { keys, decide, undo }).then(() => true);
  }

  private decideLater(claims: Promise<Claim[]>): Promise<Receipt[]> {
    return claims.then((made) => (this.isUnwanted() ? [] : this.routes.admission.admit(made, this)));
  }

  /** Throws a refusal. */
  private answer(receipts: readonly Receipt[]): true {
    const { routes, route, context, response, holdings } = this;
    const all = holdings.receipts.length > 0 ? [...holdings.receipts, ...receipts] : receipts;
    if (response) writeHeaders(response, all, routes.settings.headers);
    throwIfRefused(receipts);

    holdings.receipts = all;
    for (const receipt of receipts) {
      const { rule, settings } = receipt.claim.plan;
      if (rule.algorithm.isBilled) addToBill(context, receipt);
      if (settings.refundIf && this.transport === http) this.askForRefund(receipt, response!);
    }
    if (receipts.some(({ holdsSlots }) => holdsSlots)) holdings.expectHandler();
    if (route.keepsDecisions) keepDecisions(context, holdings, route.hasOwnRate);
    return true;
  }

  /** Asks `refundIf` once the response has gone out. A client that hangs up first gets nothing back. */
  private askForRefund(receipt: Receipt, response: HttpResponse): void {
    const { runtime } = this.routes;
    const { refundIf } = receipt.claim.plan.settings;
    const refund = async (): Promise<void> => {
      try {
        if (await refundIf!(response)) await receipt.refund();
      } catch {
        runtime.warnings.once(
          `The refundIf of the limit ${show(receipt.name)} threw: such requests are not refunded`,
        );
      }
    };
    onResponseEnd(response, (wasAnswered) => wasAnswered && runtime.events.finishBeforeStop(refund()));
  }

  private async answerLater(pending: Promise<Receipt[]>): Promise<boolean> {
    try {
      const receipts = await pending;
      const ending = this.request?.abortReason;
      if (ending || this.isUnwanted()) {
        for (const receipt of receipts) receipt.giveUp();
        throw ending;
      }
      this.answer(receipts);
      // A wait may have given up the slot of load shedding.
      return after(shedRequestOf(this.context)?.takeSlot(this.context), () => true);
    } catch (error) {
      return this.isUnwanted() ? this.drop() : this.fail(error);
    }
  }

  /** While the guard waited, the client may have left, or middleware such as a timeout may have answered it. */
  private isUnwanted(): boolean {
    const wasAnswered = this.response !== undefined && isAnswered(rawOf(this.response));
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
    if (!(error instanceof LimitException)) this.failUnbilled(error);
    return refuse({ exception: error, context, runtime: routes.runtime });
  }

  private failUnbilled(error: unknown): never {
    refundBill(this.context);
    throw error;
  }
}
