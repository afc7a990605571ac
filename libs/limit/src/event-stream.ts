import { Observable, type Observer, type Operator, type Subscription } from 'rxjs';
import { timeoutProvider } from 'rxjs/internal/scheduler/timeoutProvider';
import type { Requests } from './context/requests.js';
import { describeError, Warnings } from './log.js';
import { isThenable } from './maybe-async.js';

type Report = (error: unknown) => void;

/** The public side of a subject. With `requests`, subscribers run outside the context of the current one. */
export function streamOf<T>(name: string, events: Observable<T>, requests?: Requests): Observable<T> {
  const warnings = new Warnings();
  const report: Report = (error) => warnings.once(`A subscriber to ${name} threw: ${describeError(error)}`);
  // Behind `merge()` a subscriber is RxJS's own. RxJS uses this timer only to throw such a one's error.
  const atOnce = { setTimeout: reporting(report, (rethrow: () => void) => rethrow()), clearTimeout() {} };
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
  return new EventStream(delivered, report);
}

function reporting<T>(report: Report, callback: (value: T) => unknown): (value: T) => void {
  return (value) => {
    try {
      const result = callback(value);
      if (isThenable(result)) result.then(undefined, report);
    } catch (error) {
      report(error);
    }
  };
}

/**
 * An Observable that reports its subscribers' errors, where RxJS would throw them from a timer and end the process.
 * So does every stream that is piped from it.
 */
class EventStream<T> extends Observable<T> {
  constructor(
    source: Observable<T>,
    private readonly report: Report,
  ) {
    super((subscriber) => source.subscribe(subscriber));
  }

  override lift<R>(operator?: Operator<T, R>): Observable<R> {
    return new EventStream(super.lift(operator), this.report);
  }

  override subscribe(
    next?: Partial<Observer<T>> | ((value: T) => void) | null,
    error?: ((error: unknown) => void) | null,
    complete?: (() => void) | null,
  ): Subscription {
    // An operator's own subscriber hands its errors downstream, and must keep its link for unsubscribing.
    if (next && 'add' in next && 'unsubscribe' in next) return super.subscribe(next);
    const observer = next && typeof next === 'object' ? next : { next, error, complete };
    const { report } = this;
    return super.subscribe({
      next: reporting(report, (value) => observer.next?.(value)),
      error: reporting(report, (error) => (observer.error ?? report).call(observer, error)),
      complete: reporting<void>(report, () => observer.complete?.()),
    });
  }
}
