import type { ExecutionContext, Type } from '@nestjs/common';
import type { HttpAdapterHost } from '@nestjs/core';
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Configuration } from '../../config/environments.js';
import type { PropagationSettings } from '../../config/module-schema.js';
import type { RequestContext } from '../../context/request-context.js';
import { isGetOrHead } from '../../context/wire.js';
import type { Runtime } from '../../runtime.js';
import { isExempt } from '../decorating.js';
import { type Handler, kindOf, MemberCache } from '../discovery.js';
import { RoutePriority } from '../shedding/priority.js';
import { carrierOf, rawOf } from '../transports/http-response.js';
import { httpResponseOf, isAwaited, isRead } from '../transports/index.js';
import { grpcCallOf } from '../transports/rpc.js';
import { Callers, priorityFor } from './callers.js';
import { deadlineOn, type DeadlineRule } from './deadline.decorator.js';
import { type Carrier, SERVED, servedOf, ServedRequest } from './served-request.js';

/** The context of a request, from the first guard on. An event has none until its handler starts. */
export const contextOf = (execution: ExecutionContext): RequestContext | undefined =>
  servedOf(execution)?.context;

/** A gRPC call may be a write, but its callers expect to be able to cancel any. */
const isCancellable = (execution: ExecutionContext): boolean =>
  isRead(execution) || (execution.getType() === 'rpc' && grpcCallOf(execution.getArgs()) !== undefined);

/** Gives each request of an app its context. Without the option, only handlers with `@Deadline` have one. */
export class Propagation {
  readonly settings: PropagationSettings | undefined;
  readonly callers: Callers;
  private readonly routes = new MemberCache((type, handler: Handler) =>
    this.covers(type, handler)
      ? { own: deadlineOn(type, handler), priority: new RoutePriority(this.runtime, type, handler) }
      : null,
  );

  constructor(
    private readonly runtime: Runtime,
    { settings }: Configuration,
    adapterHost: HttpAdapterHost,
  ) {
    this.settings = settings.propagation;
    this.callers = new Callers(runtime.clock, settings, adapterHost);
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

  /** Runs the rest of an HTTP request in its context, with this time until its handler is known. */
  enter(
    request: IncomingMessage,
    response: ServerResponse & Carrier,
    durationMs: number,
    next: () => void,
  ): void {
    const caller = this.callers.ofHttp(request);
    const served = (response[SERVED] = new ServedRequest(this.runtime, caller, response));
    served.context.priority = priorityFor(caller, 'normal');
    served.allow({ durationMs, isCancellable: isGetOrHead(request) });
    this.runtime.requests.run(served.context, next);
  }

  /** The request that awaits this handler's answer. It may be asked for again, as guards can be bound twice. */
  request(execution: ExecutionContext): ServedRequest | undefined {
    const route = this.routes.get(execution.getClass(), execution.getHandler());
    if (!route || !isAwaited(execution)) return undefined;
    const carrier: Carrier = carrierOf(execution);
    if (carrier[SERVED]?.execution) return carrier[SERVED];

    const reply = httpResponseOf(execution);
    const response: (ServerResponse & Carrier) | undefined = reply && rawOf(reply);
    // A root field of GraphQL is only a part of its HTTP request.
    const whole = response === carrier ? undefined : response?.[SERVED];
    const served = (carrier[SERVED] ??= new ServedRequest(
      this.runtime,
      whole?.caller ?? this.callers.ofMessage(execution),
      response === carrier ? response : undefined,
    ));
    served.context.priority = priorityFor(served.caller, route.priority.of(execution));
    served.allow({
      durationMs: this.durationOf(route.own),
      isCancellable: route.own?.cancelOnLeave ?? isCancellable(execution),
    });
    served.reach(execution);
    if (whole) widen(whole, served);
    return served;
  }

  /** A fresh context for an event's handler that is about to start. */
  event(execution: ExecutionContext): ServedRequest | undefined {
    const route = this.routes.get(execution.getClass(), execution.getHandler());
    if (!route || isAwaited(execution)) return undefined;
    const caller = { ...this.callers.ofMessage(execution), timeoutMs: Infinity, isLaterCall: false };
    const served = new ServedRequest(this.runtime, caller);
    served.context.priority = priorityFor(caller, route.priority.of(execution));
    served.allow({ durationMs: route.own?.durationMs ?? Infinity, isCancellable: false });
    served.reach(execution);
    return served;
  }
}

/** Field resolvers run in the context of the whole HTTP request, which allows what its most lenient root field does. */
function widen(whole: ServedRequest, field: ServedRequest): void {
  const own = field.allowance!;
  const earlier = whole.execution ? whole.allowance! : own;
  const durationMs = Math.max(own.durationMs, earlier.durationMs);
  if (!whole.execution) whole.context.priority = field.context.priority;
  whole.allow({ durationMs, isCancellable: own.isCancellable && earlier.isCancellable }, true);
  // To ask is to expire, and a root field's own timeout leaves the other fields' data in the answer.
  whole.context.onAbort(() => field.context.abortReason);
  whole.reach(whole.execution ?? field.execution!);
}
