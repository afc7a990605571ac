// A method's wrapper gets only its arguments. An event handler's needs the event too, to hold it when it is refused.
import type { ExecutionContext, NestInterceptor } from '@nestjs/common';
import { AsyncLocalStorage } from 'node:async_hooks';
import { defer } from 'rxjs';
import { type Handler, kindOf, nameOf } from '../discovery.js';
import { bindLast } from '../internals/metadata.js';
import { isEvent } from '../transports/rpc.js';

const arriving = new AsyncLocalStorage<{ event?: ExecutionContext }>();

const eventInterceptor: NestInterceptor = {
  intercept: (context, next) =>
    isEvent(context) ? defer(() => arriving.run({ event: context }, () => next.handle())) : next.handle(),
};

/** Lets a decorated method find its events, if it is a microservice's handler. */
export function showEventsTo(handler: Handler): void {
  if (kindOf(handler) === 'microservice') bindLast('interceptors', eventInterceptor, handler);
}

/** The event that Nest is calling this method with. What the handler calls in turn, itself included, gets none. */
export function takeEvent(self: object, key: string | symbol): ExecutionContext | undefined {
  const store = arriving.getStore();
  const event = store?.event;
  if (!event || !(self instanceof event.getClass()) || nameOf(event.getClass(), event.getHandler()) !== key)
    return undefined;
  store.event = undefined;
  return event;
}
