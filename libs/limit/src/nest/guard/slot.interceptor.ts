import type { CallHandler, ExecutionContext, NestInterceptor } from '@nestjs/common';
import { defer, finalize, Observable, Subject } from 'rxjs';
import type { Handler } from '../discovery.js';
import { bindLast, isSse } from '../internals/metadata.js';
import { type Watcher, watchingHandler } from './handler-wrapper.js';
import { HandlerRun } from './handler-run.js';
import { slotHoldOf } from './slot-hold.js';

/** Leads a request's `SlotHold` through the pipes to its handler, which a guard cannot see. */
const slotInterceptor: NestInterceptor = {
  intercept(
    context: ExecutionContext,
    next: CallHandler,
  ): Observable<unknown> | Promise<Observable<unknown>> {
    const hold = slotHoldOf(context);
    if (!hold) return next.handle();
    const handle = (watcher: Watcher): Observable<unknown> =>
      defer(() => {
        const leavePipes = hold.keep();
        const start: Watcher = (callHandler) => {
          try {
            return new HandlerRun(hold, context).start(callHandler);
          } finally {
            leavePipes();
          }
        };
        const handled = watchingHandler(
          (callHandler) => watcher(() => start(callHandler)),
          () => next.handle(),
        );
        return handled.pipe(finalize(leavePipes));
      });
    return isSse(context.getHandler()) ? runAhead(handle) : handle((callHandler) => callHandler());
  },
};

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
export const interceptSlots = (handler: Handler): void => bindLast('interceptors', slotInterceptor, handler);
