import {
  from,
  isObservable,
  materialize,
  mergeMap,
  Observable,
  type ObservableNotification,
  of,
  Subject,
  Subscription,
} from 'rxjs';
import { isAsyncIterable } from '../../maybe-async.js';

/** A protected async generator: a protected Observable whose source gives a value only when the consumer asks for one. */
export class IteratorCall {
  /** Each `next()` after the first, with its argument. */
  private readonly demand = new Subject<unknown>();
  private readonly subscription = new Subscription();
  private readonly received: ObservableNotification<unknown>[] = [];
  private onReceived: (() => void) | undefined;
  private returned: unknown;
  /** The `finally` blocks of a source that was left between two values. */
  private cleanUp: Promise<unknown> | undefined;

  constructor(
    /** Protects the work, given the way to make a stream of it. Subscribed to at the first `next()`. */
    private readonly observe: (streamOf: (source: unknown) => Observable<unknown>) => Observable<unknown>,
  ) {}

  iterate(): AsyncGenerator<unknown, unknown, unknown> {
    const generator = this.values();
    const leave = generator.return.bind(generator);
    // A generator would put this off until a pending `next()` has its value, which may be never.
    generator.return = (value) => {
      this.subscription.unsubscribe();
      this.receive({ kind: 'C' });
      return leave(value);
    };
    return generator;
  }

  private async *values(): AsyncGenerator<unknown, unknown, unknown> {
    try {
      this.subscribe();
      while (true) {
        if (this.received.length === 0) await new Promise<void>((resolve) => (this.onReceived = resolve));
        const notification = this.received.shift()!;
        if (notification.kind === 'C') return this.returned;
        if (notification.kind === 'E') throw notification.error;
        this.demand.next(yield notification.value);
      }
    } finally {
      this.subscription.unsubscribe();
      await this.cleanUp;
    }
  }

  private subscribe(): void {
    if (this.subscription.closed) return;
    const stream = this.observe((source) => this.streamOf(source));
    this.subscription.add(stream.pipe(materialize()).subscribe((notification) => this.receive(notification)));
  }

  private receive(notification: ObservableNotification<unknown>): void {
    this.received.push(notification);
    this.onReceived?.();
  }

  /** A fallback may also give one value, or a promise. */
  private streamOf(source: unknown): Observable<unknown> {
    if (isAsyncIterable(source)) return this.onDemand(source);
    if (isObservable(source)) return source;
    return from(Promise.resolve(source)).pipe(
      mergeMap((value) => (isAsyncIterable(value) ? this.onDemand(value) : of(value))),
    );
  }

  private onDemand(iterable: AsyncIterable<unknown, unknown, unknown>): Observable<unknown> {
    return new Observable((subscriber) => {
      const iterator = iterable[Symbol.asyncIterator]();
      let state: 'busy' | 'idle' | 'done';
      const pull = async (sent?: unknown): Promise<void> => {
        state = 'busy';
        try {
          const { done, value } = await iterator.next(sent);
          if (subscriber.closed) return;
          state = done ? 'done' : 'idle';
          if (!done) return subscriber.next(value);
          this.returned = value;
          subscriber.complete();
        } catch (error) {
          state = 'done';
          subscriber.error(error);
        }
      };
      subscriber.add(this.demand.subscribe((sent) => void pull(sent)));
      void pull();
      return () => {
        if (state === 'done') return;
        const closing = (async () => iterator.return?.())();
        closing.catch(() => {});
        // A busy source may hang, and one that was dropped for another attempt is not the consumer's concern.
        if (state === 'idle' && this.subscription.closed) this.cleanUp = closing;
      };
    });
  }
}
