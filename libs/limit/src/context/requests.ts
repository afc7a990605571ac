import { AsyncLocalStorage } from 'node:async_hooks';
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
