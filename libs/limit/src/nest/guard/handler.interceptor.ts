import type { CallHandler, ExecutionContext, NestInterceptor } from '@nestjs/common';
import { defer, finalize, identity, Observable, Subject, tap } from 'rxjs';
import { confirmBill, hasBill, oweBill, refundBill, reopenBill } from '../bill.js';
import type { Handler } from '../discovery.js';
import { bindLast, isSse } from '../internals/metadata.js';
import { type Arrival, arrivals, type Watcher } from '../methods/arrival.js';
import { isEvent } from '../transports/rpc.js';
import { HandlerRun } from './handler-run.js';
import { slotHoldOf } from './slot-hold.js';

/** Sees for a request's slots, its bill and its event what a guard cannot: whether the handler starts, and when it ends. */
const handlerInterceptor: NestInterceptor = {
  intercept(
    context: ExecutionContext,
    next: CallHandler,
  ): Observable<unknown> | Promise<Observable<unknown>> {
    if (!slotHoldOf(context) && !hasBill(context) && !isEvent(context)) return next.handle();
    const run = (watcher?: Watcher): Observable<unknown> => defer(() => handle(context, next, watcher));
    return isSse(context.getHandler()) ? runAhead(run) : run();
  },
};

function handle(context: ExecutionContext, next: CallHandler, outer: Watcher = (call) => call()) {
  const hold = slotHoldOf(context);
  // The slots are kept while the pipes run, and then left to the handler.
  const leavePipes = hold?.keep() ?? (() => {});
  const start: Watcher = (callHandler) => {
    try {
      return hold ? new HandlerRun(hold, context).start(callHandler) : callHandler();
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
  tap<unknown>({
    next: () => oweBill(context),
    error: () => (arrival.context ? confirmBill(context) : refundBill(context)),
    unsubscribe: () => arrival.context ?? refundBill(context),
  });

/** Nest sends a stream's headers as soon as it has an Observable, so the handler must have had its chance to throw. */
function runAhead(run: (watcher: Watcher) => Observable<unknown>): Promise<Observable<unknown>> {
  return new Promise((resolve, reject) => {
    const events = new Subject<unknown>();
    events.subscribe({ error: reject, complete: () => resolve(events) });
    const untilSubscribed: Watcher = async (callHandler) => {
      const stream = await callHandler();
      await new Promise<void>((begin) =>
        resolve(new Observable((client) => (events.subscribe(client), begin(), running))),
      );
      return stream;
    };
    const running = run(untilSubscribed).subscribe(events);
  });
}

/** Binds the interceptor as the handler's innermost. It holds no app's state. */
export const interceptHandler = (handler: Handler): void =>
  bindLast('interceptors', handlerInterceptor, handler);
