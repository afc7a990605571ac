import { isObservable, Observable } from 'rxjs';
import type { PriorityLevel } from './request-context.js';
import type { Requests } from './requests.js';
import { headersFor } from './wire.js';

/** The request that the calling code works for. It is a singleton, and needs `propagation` or `@Deadline`. */
export class CurrentRequest {
  /** @internal */
  constructor(private readonly requests: Requests) {}

  /** Aborts when the deadline passes, or when the work is cancelled. Outside a request it never does. */
  get signal(): AbortSignal {
    // A new one each time, so that listeners which are never removed do not pile up.
    return this.requests.current()?.signal ?? new AbortController().signal;
  }

  /** Milliseconds until the deadline: 0 once the request is given up, and `Infinity` if it has none. */
  get remainingMs(): number {
    return this.requests.current()?.remainingMs ?? Infinity;
  }

  /** `'normal'` outside a request. */
  get priority(): PriorityLevel {
    return this.requests.current()?.priority ?? 'normal';
  }

  /** The headers that hand the time left and the priority to another of your services. None outside a request. */
  headers(): Record<string, string> {
    const context = this.requests.current();
    return context ? headersFor(context) : {};
  }

  /** Runs work that must finish whatever happens to the request. It inherits nothing. */
  detach<T>(work: () => T): T {
    if (typeof work !== 'function') throw new TypeError('detach takes a function that starts the work');
    const result = this.requests.run(undefined, work);
    if (!isObservable(result)) return result;
    // Its work starts only when it is subscribed to.
    return new Observable((subscriber) =>
      this.requests.run(undefined, () => result.subscribe(subscriber)),
    ) as T;
  }
}
