import { Observable, type Observer, type Operator, type Subscription } from 'rxjs';
import { timeoutProvider } from 'rxjs/internal/scheduler/timeoutProvider';
import type { Requests } from './context/requests.js';
import { describeError, Warnings } from './log.js';
import { isThenable } from './maybe-async.js';

/** Makes a subscriber's callback one that neither throws nor rejects. */
type Shield = <T>(callback: (value: T) => unknown) => (value: T) => void;

interface StreamOptions {
  /** Has subscribers run outside the context of the current request. */
  readonly requests?: Requests;
  /** Gets what an async subscriber has yet to do. */
  readonly onWork?: (work: Promise<unknown>) => void;
}

/** The public side of a subject. */
export function streamOf<T>(
  name: string,
  events: Observable<T>,
  { requests, onWork }: StreamOptions = {},
): Observable<T> {
  const warnings = new Warnings();
  const report = (error: unknown): void =>
    warnings.once(`A subscriber to ${name} threw: ${describeError(error)}`);
  const shield: Shield = (callback) => (value) => {
    try {
      const result = callback(value);
      if (!isThenable(result)) return;
      const work = Promise.resolve(result).catch(report);
      onWork?.(work);
    } catch (error) {
      report(error);
    }
  };
  // Behind `merge()` a subscriber is RxJS's own. RxJS uses this timer only to throw such a one's error.
  const atOnce = { setTimeout: shield((rethrow: () => void) => rethrow()), clearTimeout() {} };
  function deliver(notify: () => void): void {
    const { delegate } = timeoutProvider;
    timeoutProvider.delegate = atOnce as unknown as typeof delegate;
    try {
      if (requests) requests.run(undefined, notify);
      else notify();
    } finally {
      timeoutProvider.delegate = delegate;
    }
  }
  const delivered = new Observable<T>((subscriber) =>
    events.subscribe({
      next: (event) => deliver(() => subscriber.next(event)),
      complete: () => deliver(() => subscriber.complete()),
    }),
  );
  return new EventStream(delivered, shield);
}

/**
 * An Observable that reports its subscribers' errors, where RxJS would throw them from a timer and end the process.
 * So does every stream that is piped from it.
 */
class EventStream<T> extends Observable<T> {
  constructor(
    source: Observable<T>,
    private readonly shield: Shield,
  ) {
    super((subscriber) => source.subscribe(subscriber));
  }

  override lift<R>(operator?: Operator<T, R>): Observable<R> {
    return new EventStream(super.lift(operator), this.shield);
  }

  override subscribe(
    next?: Partial<Observer<T>> | ((value: T) => void) | null,
    error?: ((error: unknown) => void) | null,
    complete?: (() => void) | null,
  ): Subscription {
    // An operator's own subscriber hands its errors downstream, and must keep its link for unsubscribing.
    if (next && 'add' in next && 'unsubscribe' in next) return super.subscribe(next);
    const observer = next && typeof next === 'object' ? next : { next, error, complete };
    const { shield } = this;
    return super.subscribe({
      next: shield((value: T) => observer.next?.(value)),
      error: shield((error) => (observer.error ? observer.error(error) : Promise.reject(error))),
      complete: shield<void>(() => observer.complete?.()),
    });
  }
}
