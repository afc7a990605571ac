import { Observable, type Observer, type Operator, type Subscription } from 'rxjs';
import { isThenable } from './maybe-async.js';

/**
 * An Observable that reports its subscribers' errors, where RxJS would throw them from a timer and end the process.
 * So does every stream that is piped from it.
 */
export class EventStream<T> extends Observable<T> {
  constructor(
    source: Observable<T>,
    private readonly report: (error: unknown) => void,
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
    const guarded =
      (callback: ((value: never) => unknown) | null | undefined) =>
      (value?: unknown): void => {
        try {
          const result = callback?.call(observer, value as never);
          if (isThenable(result)) result.then(undefined, this.report);
        } catch (thrown) {
          this.report(thrown);
        }
      };
    return super.subscribe({
      next: guarded(observer.next),
      error: guarded(observer.error ?? this.report),
      complete: guarded(observer.complete),
    });
  }
}
