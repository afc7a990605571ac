import type { CallHandler, ExecutionContext, NestInterceptor, Type } from '@nestjs/common';
import { defer, finalize, identity, type Observable, pipe, Subject, tap } from 'rxjs';
import { confirmBill, hasBill, oweBill, refundBill, reopenBill } from '../bill.js';
import { disguiseAs } from '../decorating.js';
import { type Handler, nameOf } from '../discovery.js';
import { awaitOnStreams } from '../internals/enhancers.js';
import { bindLast, isSse } from '../internals/metadata.js';
import { type Arrival, arrivals, type Watcher } from '../methods/arrival.js';
import { WRAPPED } from '../methods/method-spec.js';
import { isEvent } from '../transports/rpc.js';
import { slotHoldingsOf } from './holdings.js';

/** Sees for a request's slots, its bill and its event what a guard cannot: whether the handler starts, and when it ends. */
const handlerInterceptor: NestInterceptor = {
  intercept(context, next) {
    const run = (watcher?: Watcher): Observable<unknown> => defer(() => handle(context, next, watcher));
    if (isSse(context.getHandler())) return runAhead(run);
    return slotHoldingsOf(context) || hasBill(context) || isEvent(context) ? run() : next.handle();
  },
};

function handle(context: ExecutionContext, next: CallHandler, outer: Watcher = (call) => call()) {
  const holdings = slotHoldingsOf(context);
  // The slots are kept while the pipes run, and then left to the handler.
  const leavePipes = holdings?.arrive() ?? (() => {});
  const start: Watcher = (callHandler) => {
    try {
      return holdings ? holdings.run(callHandler) : callHandler();
    } finally {
      leavePipes();
    }
  };
  // An event's bill is its backlog's to undo.
  const isBilled = hasBill(context) && !isEvent(context);
  if (isBilled) reopenBill(context);
  const arrival: Arrival = {
    context: isBilled || isEvent(context) ? context : undefined,
    watcher: (callHandler) => outer(() => start(callHandler)),
  };
  return arrivals
    .run(arrival, () => next.handle())
    .pipe(finalize(leavePipes), isBilled ? billing(context, arrival) : identity);
}

/**
 * A `@CircuitBreaker` or a `@Pace` on the handler itself can keep its body from starting. Once it has taken the request,
 * the bill is refunded at any end but an answer, unless it says that the body has begun.
 */
const billing = (context: ExecutionContext, arrival: Arrival) =>
  pipe(
    tap<unknown>({
      next: () => oweBill(context),
      error: () => (arrival.context ? confirmBill(context) : refundBill(context)),
    }),
    finalize(() => arrival.context ?? refundBill(context)),
  );

/** Nest sends a stream's headers as soon as it has an Observable, so the handler must have had its chance to throw. */
function runAhead(run: (watcher: Watcher) => Observable<unknown>): Promise<Observable<unknown>> {
  return new Promise((resolve, reject) => {
    const events = new Subject<unknown>();
    events.subscribe({ error: reject, complete: () => resolve(events) });
    const untilSubscribed: Watcher = async (callHandler) => {
      const stream = await callHandler();
      await new Promise<void>((begin) => {
        const subscribed = defer(() => {
          begin();
          return events;
        });
        resolve(subscribed.pipe(finalize(() => running.unsubscribe())));
      });
      return stream;
    };
    const running = run(untilSubscribed).subscribe(events);
  });
}

/** Binds the interceptor as the handler's innermost. It holds no app's state. */
export function interceptHandler(handler: Handler): void {
  bindLast('interceptors', handlerInterceptor, handler);
  if (isSse(handler)) awaitOnStreams(handlerInterceptor);
}

/**
 * Nest shows an interceptor only the values of a handler's stream, so it cannot tell a promise that still works from a
 * stream that is silent. This wraps the handler, to show what it gives. Gives the method as it then is.
 */
export function wrapHandler(type: Type, handler: Handler): Handler {
  if (Reflect.hasMetadata(WRAPPED, handler)) return handler;

  function wrapper(this: unknown, ...args: unknown[]): unknown {
    const call = (): unknown => Reflect.apply(handler as CallableFunction, this, args);
    const arrival = arrivals.getStore();
    const watcher = arrival?.watcher;
    if (!watcher) return call();
    arrival.watcher = undefined;
    return watcher(call);
  }
  disguiseAs(handler, wrapper);
  Reflect.defineMetadata(WRAPPED, handler, wrapper);
  const name = nameOf(type, handler);
  Object.defineProperty(type.prototype, name, { value: wrapper, writable: true, configurable: true });
  return wrapper;
}
