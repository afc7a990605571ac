// A method's wrapper gets only its arguments. A handler's may need its request too: to hold an event that is refused,
// or to tell a quota that its body has begun.
import type { ExecutionContext, NestInterceptor } from '@nestjs/common';
import { AsyncLocalStorage } from 'node:async_hooks';
import { defer } from 'rxjs';
import { type Handler, kindOf, nameOf } from '../discovery.js';
import { bindLast } from '../internals/metadata.js';
import { isEvent } from '../transports/rpc.js';

/** A request on its way to its handler. It has no `context` once the handler's wrapper has taken that. */
export interface Arrival {
  context?: ExecutionContext;
}

export const arrivals = new AsyncLocalStorage<Arrival>();

const eventInterceptor: NestInterceptor = {
  intercept: (context, next) =>
    isEvent(context) ? defer(() => arrivals.run({ context }, () => next.handle())) : next.handle(),
};

/** Lets a decorated method find its events, if it is a microservice's handler. */
export function showEventsTo(handler: Handler): void {
  if (kindOf(handler) === 'microservice') bindLast('interceptors', eventInterceptor, handler);
}

/** The request that Nest is calling this method with. What the handler calls in turn, itself included, gets none. */
export function takeArrival(self: object, key: string | symbol): ExecutionContext | undefined {
  const arrival = arrivals.getStore();
  const context = arrival?.context;
  if (!context || !(self instanceof context.getClass())) return undefined;
  if (nameOf(context.getClass(), context.getHandler()) !== key) return undefined;
  arrival.context = undefined;
  return context;
}
