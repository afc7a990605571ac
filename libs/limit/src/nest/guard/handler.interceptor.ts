import type { CallHandler, ExecutionContext, NestInterceptor } from '@nestjs/common';
import { defer, finalize, Observable, Subject, tap } from 'rxjs';
import { confirmBill, hasBill, oweBill, refundBill, reopenBill } from '../bill.js';
import type { Handler } from '../discovery.js';
import { bindLast, isSse } from '../internals/metadata.js';
import { type Arrival, arrivals } from '../methods/arrival.js';
import { isEvent } from '../transports/rpc.js';
import { HandlerRun } from './handler-run.js';
import { type Watcher, watchingHandler } from './handler-wrapper.js';
import { type SlotHold, slotHoldOf } from './slot-hold.js';

/** Sees for a request's slots and its bill what a guard cannot: whether the handler starts, and when it ends. */
const handlerInterceptor: NestInterceptor = {
  intercept(
    context: ExecutionContext,
    next: CallHandler,
  ): Observable<unknown> | Promise<Observable<unknown>> {
    const [hold, isBilled] = [slotHoldOf(context), hasBill(context) && !isEvent(context)];
    if (!hold && !isBilled) return next.handle();
    const handle = (watcher: Watcher | undefined): Observable<unknown> => {
      const run = (): Observable<unknown> => {
        if (hold) return holding(hold, context, next, watcher);
        return watcher ? watchingHandler(watcher, () => next.handle()) : next.handle();
      };
      return defer(() => (isBilled ? billing(context, run) : run()));
    };
    return isSse(context.getHandler()) ? runAhead(handle) : handle(undefined);
  },
};

/** Keeps the slots while the pipes run, and then leaves them to the handler. */
function holding(
  hold: SlotHold,
  context: ExecutionContext,
  next: CallHandler,
  outer: Watcher | undefined,
): Observable<unknown> {
  const leavePipes = hold.keep();
  const start: Watcher = (callHandler) => {
    try {
      return new HandlerRun(hold, context).start(callHandler);
    } finally {
      leavePipes();
    }
  };
  const watcher: Watcher = outer ? (callHandler) => outer(() => start(callHandler)) : start;
  return watchingHandler(watcher, () => next.handle()).pipe(finalize(leavePipes));
}

/**
 * A `@CircuitBreaker` or a `@Pace` on the handler itself can keep its body from starting. Once it has taken the request,
 * the bill is refunded at any end but an answer, unless it says that the body has begun. An event's is its backlog's.
 */
function billing(context: ExecutionContext, handle: () => Observable<unknown>): Observable<unknown> {
  const arrival: Arrival = { context };
  reopenBill(context);
  return arrivals.run(arrival, handle).pipe(
    tap({
      next: () => oweBill(context),
      error: () => (arrival.context ? confirmBill(context) : refundBill(context)),
      unsubscribe: () => arrival.context ?? refundBill(context),
    }),
  );
}

/** Nest sends a stream's headers as soon as it has an Observable, so the handler must have had its chance to throw. */
function runAhead(handle: (watcher: Watcher) => Observable<unknown>): Promise<Observable<unknown>> {
  return new Promise((resolve, reject) => {
    const events = new Subject<unknown>();
    events.subscribe({ error: reject, complete: () => resolve(events) });
    const untilSubscribed: Watcher = async (callHandler) => {
      const stream = await callHandler();
      await new Promise<void>((begin) =>
        resolve(new Observable((client) => (events.subscribe(client), begin(), run))),
      );
      return stream;
    };
    const run = handle(untilSubscribed).subscribe(events);
  });
}

/** Binds the interceptor as the handler's innermost. It holds no app's state. */
export const interceptHandler = (handler: Handler): void =>
  bindLast('interceptors', handlerInterceptor, handler);
