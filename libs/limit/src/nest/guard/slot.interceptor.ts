import type { CallHandler, ExecutionContext, NestInterceptor } from '@nestjs/common';
import { Observable, Subject } from 'rxjs';
import type { Handler } from '../discovery.js';
import { bindLast, isSse } from '../internals/metadata.js';
import { showsPromise } from './handler-promise.js';
import { HandlerRun } from './handler-run.js';
import { type SlotHold, slotHoldOf } from './slot-hold.js';

/** Tells a request's `SlotHold` when its handler begins and ends. A guard cannot see either. */
const slotInterceptor: NestInterceptor = {
  intercept(
    context: ExecutionContext,
    next: CallHandler,
  ): Observable<unknown> | Promise<Observable<unknown>> {
    const [hold, handler] = [slotHoldOf(context), context.getHandler()];
    if (isSse(handler) && showsPromise(handler) && hold) return runAhead(hold, context, next);
    return hold
      ? new Observable((client) => new HandlerRun(hold, context, client).start(next))
      : next.handle();
  },
};

/** Nest sends a stream's headers as soon as it has an Observable, so an `async` handler must have had its chance to throw. */
function runAhead(
  hold: SlotHold,
  context: ExecutionContext,
  next: CallHandler,
): Promise<Observable<unknown>> {
  return new Promise((resolve, reject) => {
    const events = new Subject<unknown>();
    events.subscribe({ error: reject, complete: () => resolve(events) });
    const untilSubscribed = (): Promise<void> =>
      new Promise((begin) => resolve(new Observable((client) => (events.subscribe(client), begin(), leave))));
    const leave = new HandlerRun(hold, context, events, untilSubscribed).start(next);
  });
}

/** Binds the interceptor as the handler's innermost, so that no other can end the run early. It holds no app's state. */
export const interceptSlots = (handler: Handler): void => bindLast('interceptors', slotInterceptor, handler);
