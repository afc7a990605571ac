import { AsyncLocalStorage, AsyncResource } from 'node:async_hooks';
import type { Observer } from 'rxjs';
import type { RequestContext } from './request-context.js';

/** Finds the request that the running code works for. Node tracks nothing until the first `run`. */
export class Requests {
  private readonly storage = new AsyncLocalStorage<RequestContext | undefined>();

  /** Nothing without `propagation`, outside a request, and once the request has been answered. */
  current(): RequestContext | undefined {
    const context = this.storage.getStore();
    return context?.isInForce ? context : undefined;
  }

  /** Runs work for that request, or for none. */
  run<T>(context: RequestContext | undefined, work: () => T): T {
    return this.storage.getStore() === context ? work() : this.storage.run(context, work);
  }

  stop(): void {
    this.storage.disable();
  }
}

/** An answer may come from a timer or a shared socket, and an operator such as `retry` goes on in the context that it arrives in. */
export function boundToContext<T>(observer: Observer<T>): Observer<T> {
  const context = new AsyncResource('LimitAnswer');
  return {
    next: (value) => context.runInAsyncScope(() => observer.next(value)),
    error: (error) => context.runInAsyncScope(() => observer.error(error)),
    complete: () => context.runInAsyncScope(() => observer.complete()),
  };
}
