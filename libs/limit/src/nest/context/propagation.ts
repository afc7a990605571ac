import type { ExecutionContext, Type } from '@nestjs/common';
import type { HttpAdapterHost } from '@nestjs/core';
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Configuration } from '../../config/environments.js';
import type { PropagationSettings } from '../../config/module-schema.js';
import type { RequestContext } from '../../context/request-context.js';
import { isGetOrHead } from '../../context/wire.js';
import type { LimitException } from '../../exceptions.js';
import type { Runtime } from '../../runtime.js';
import { type Handler, kindOf, MemberCache } from '../discovery.js';
import { isExempt } from '../decorating.js';
import { RoutePriority } from '../shedding/priority.js';
import { graphql } from '../transports/graphql.js';
import { http } from '../transports/http.js';
import { carrierOf, rawOf } from '../transports/http-response.js';
import { isAwaited, isRead } from '../transports/index.js';
import { rpc } from '../transports/rpc.js';
import { type Caller, Callers, priorityFor } from './callers.js';
import { deadlineOn, type DeadlineRule } from './deadline.decorator.js';
import { type Allowance, ServedRequest } from './served-request.js';

const SERVED = Symbol('served');
/** What a GraphQL request's root fields have allowed so far. */
const ALLOWED = Symbol('allowed');
type Carrier = { [SERVED]?: ServedRequest; [ALLOWED]?: Allowance };

/** What is worked out once for a handler. */
interface Route {
  readonly own: DeadlineRule | undefined;
  readonly priority: RoutePriority;
}

/** The context of a request, from the first guard on. An event has none until its handler starts. */
export const contextOf = (execution: ExecutionContext): RequestContext | undefined =>
  (carrierOf(execution) as Carrier)[SERVED]?.context;

/** A gRPC call may be a write, but its callers expect to be able to cancel any. */
const isCancellable = (execution: ExecutionContext): boolean =>
  isRead(execution) || (execution.getType() === 'rpc' && rpc.connection(execution.getArgs()) !== undefined);

/** Gives each request of an app its context. Without the option, only handlers with `@Deadline` have one. */
export class Propagation {
  readonly settings: PropagationSettings | undefined;
  readonly callers: Callers;
  private readonly routes: MemberCache<Handler, Route | null>;

  constructor(
    private readonly runtime: Runtime,
    { settings }: Configuration,
    adapterHost: HttpAdapterHost,
  ) {
    this.settings = settings.propagation;
    this.callers = new Callers(
      runtime.clock,
      this.settings?.trust ?? false,
      settings.trustProxy ?? false,
      adapterHost,
    );
    this.routes = new MemberCache((type, handler) =>
      this.covers(type, handler)
        ? { own: deadlineOn(type, handler), priority: new RoutePriority(runtime, type, handler) }
        : null,
    );
  }

  /** A field resolver shares the context of its whole request. */
  covers(type: Type, handler: Handler): boolean {
    const kind = kindOf(handler);
    if (kind === 'field' || isExempt(type)) return false;
    return Boolean(deadlineOn(type, handler) ?? (kind && this.settings));
  }

  /** The time that a handler has for a request. */
  durationOf(own: DeadlineRule | undefined): number {
    return own?.durationMs ?? this.settings?.deadline ?? Infinity;
  }

  /** Runs the rest of an HTTP request in its context. Its handler is not yet known, so it has the longest time of any. */
  enter(
    request: IncomingMessage,
    response: ServerResponse & Carrier,
    longestMs: number,
    next: () => void,
  ): void {
    const served = (response[SERVED] = new ServedRequest(
      this.runtime,
      this.callers.ofHttp(request),
      response,
    ));
    served.context.priority = priorityFor(served.caller, 'normal');
    served.allow({ durationMs: longestMs, isCancellable: isGetOrHead(request) });
    this.runtime.requests.run(served.context, next);
  }

  /** The request that awaits this handler's answer. It may be asked for again, as enhancers can be bound twice. */
  request(execution: ExecutionContext): ServedRequest | undefined {
    const route = this.routes.get(execution.getClass(), execution.getHandler());
    if (!route || !isAwaited(execution)) return undefined;
    const carrier: Carrier = carrierOf(execution);
    return carrier[ALLOWED] ? carrier[SERVED] : this.open(execution, route, carrier);
  }

  /** A fresh context for an event's handler that is about to start. */
  event(execution: ExecutionContext): ServedRequest | undefined {
    const route = this.routes.get(execution.getClass(), execution.getHandler());
    if (!route || isAwaited(execution)) return undefined;
    const caller = { ...this.callerOf(execution), timeoutMs: Infinity, isLaterCall: false };
    const served = new ServedRequest(this.runtime, caller);
    served.context.priority = priorityFor(caller, route.priority.of(execution));
    served.allow({ durationMs: route.own?.durationMs ?? Infinity, isCancellable: false });
    return served;
  }

  private open(execution: ExecutionContext, { own, priority }: Route, carrier: Carrier): ServedRequest {
    const args = execution.getArgs();
    const response = execution.getType() === 'http' ? rawOf(args[1]) : undefined;
    const whole = execution.getType<string>() === 'graphql' ? wholeRequestOf(args) : undefined;
    const served = (carrier[SERVED] ??= new ServedRequest(
      this.runtime,
      whole?.[SERVED]?.caller ?? this.callerOf(execution),
      response,
    ));
    const allowance = {
      durationMs: this.durationOf(own),
      isCancellable: own?.cancelOnLeave ?? isCancellable(execution),
    };
    served.context.priority = priorityFor(served.caller, priority.of(execution));
    served.allow((carrier[ALLOWED] = allowance));
    served.standIn((timeout) => http.report(timeout, execution));
    if (whole) widen(whole, allowance, served.context);
    return served;
  }

  private callerOf(execution: ExecutionContext): Caller {
    return this.settings ? this.callers.ofMessage(execution) : this.callers.silent();
  }
}

function wholeRequestOf(args: unknown[]): (ServerResponse & Carrier) | undefined {
  const response = graphql.response(args);
  return response && rawOf(response);
}

/** Field resolvers run in the context of the whole HTTP request, which allows what its most lenient root field does. */
function widen(whole: ServerResponse & Carrier, allowance: Allowance, field: RequestContext): void {
  const { [SERVED]: served, [ALLOWED]: earlier } = whole;
  if (!served) return;
  if (!earlier) served.context.priority = field.priority;
  whole[ALLOWED] = {
    durationMs: Math.max(allowance.durationMs, earlier?.durationMs ?? 0),
    isCancellable: allowance.isCancellable && (earlier?.isCancellable ?? true),
  };
  served.allow(whole[ALLOWED]);
  served.start();
  // To ask is to expire, and a root field's own timeout leaves the other fields' data in the answer.
  served.context.onAbort(() => field.abortReason);
  served.standIn((timeout) => answerAsGraphql(whole, timeout));
}

function answerAsGraphql(response: ServerResponse, timeout: LimitException): void {
  const { message, ...extensions } = timeout.getResponse();
  response.writeHead(extensions.statusCode, { 'content-type': 'application/json; charset=utf-8' });
  response.end(JSON.stringify({ errors: [{ message, extensions }] }));
}
