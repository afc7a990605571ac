import type { CallHandler, ExecutionContext, NestInterceptor } from '@nestjs/common';
import { EventEmitter } from 'node:events';
import { Writable } from 'node:stream';
import { setImmediate } from 'node:timers';
import { Observable, type Subscriber, Subscription } from 'rxjs';
import { LimitException } from '../../exceptions.js';
import type { MaybePromise } from '../../maybe-async.js';
import { onAbort } from '../../time/abort.js';
import type { Handler } from '../discovery.js';
import { refuse, transportOf } from '../transports/index.js';
import { departureOf } from './departure.js';
import { type SlotHold, slotHoldOf } from './slot-hold.js';

const INTERCEPTORS = '__interceptors__';
/** Before its first value, a handler that is not `async` may be a promise at work or a silent stream. */
const LONGEST_DOUBT_MS = 5 * 60_000;

/** Tells a request's `SlotHold` when its handler begins and ends. A guard cannot see either. */
const slotInterceptor: NestInterceptor = {
  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const hold = slotHoldOf(context);
    return hold
      ? new Observable((client) => new HandlerRun(hold, context, client).start(next))
      : next.handle();
  },
};

/** Binds the interceptor as the handler's innermost, so that no other can end the run early. It holds no app's state. */
export function interceptSlots(handler: Handler): void {
  const bound: unknown[] = Reflect.getMetadata(INTERCEPTORS, handler) ?? [];
  if (!bound.includes(slotInterceptor))
    Reflect.defineMetadata(INTERCEPTORS, [...bound, slotInterceptor], handler);
}

const isAsyncIterator = (value: unknown): value is AsyncIterableIterator<unknown> =>
  typeof (value as Partial<AsyncIterable<unknown>> | undefined)?.[Symbol.asyncIterator] === 'function';

/** One run of a handler. A stream ends when its client leaves; a promise cannot be stopped, and is seen out. */
class HandlerRun {
  /** Closes when the run is over. */
  private readonly run = new Subscription();
  private readonly departure: AbortSignal | undefined;
  private isStream: boolean;
  private hasLeft = false;
  /** Whether the handler has handed on something that lasts longer than its Observable. */
  private isHandedOn = false;

  constructor(
    private readonly hold: SlotHold,
    private readonly context: ExecutionContext,
    private readonly client: Subscriber<unknown>,
  ) {
    const handler = context.getHandler();
    const connection = transportOf(context).connection(context.getArgs());
    this.departure = connection && departureOf(connection);
    const isGrpcStream = context.getType() === 'rpc' && connection?.emitter instanceof Writable;
    this.isStream =
      isGrpcStream || Reflect.hasMetadata('__sse__', handler) || returnTypeOf(context) === Observable;
  }

  /** Gives what to do when the client stops listening. */
  start(next: CallHandler): () => void {
    const { client, departure } = this;
    // Nest binds the handler to the async context of this call.
    const handled = next.handle();
    const subscribe = (): void => {
      this.run.add(() => this.hold.end());
      this.awaitStreamCall();
      this.run.add(
        handled.subscribe({
          next: (value) => this.emit(value),
          error: (error) => (this.run.unsubscribe(), client.error(error)),
          complete: () => (this.isHandedOn || this.run.unsubscribe(), client.complete()),
        }),
      );
      if (departure?.aborted || this.hasLeft) this.leave();
      else if (departure) this.run.add(onAbort(departure, () => this.leave()));
    };
    const fail = (error: unknown): void => {
      this.hold.end();
      client.error(error);
    };
    try {
      const pending = this.takeSlots();
      if (pending) pending.then(subscribe, fail);
      else subscribe();
    } catch (error) {
      fail(error);
    }
    return () => (this.isHandedOn ? undefined : this.leave());
  }

  private takeSlots(): MaybePromise<void> {
    const { hold, context } = this;
    const refused = (error: unknown): MaybePromise<void> => {
      if (!(error instanceof LimitException)) throw error;
      return refuse(
        { exception: error, context, runtime: hold.runtime },
        () => (hold.end(), this.takeSlots()),
      );
    };
    try {
      return (hold.begin(this.departure) as Promise<void> | undefined)?.catch(refused);
    } catch (error) {
      return refused(error);
    }
  }

  /** A promise ends right after its one value, so whatever goes on is a stream. */
  private emit(value: unknown): void {
    this.isStream = true;
    const isSubscription = this.context.getType<string>() === 'graphql' && isAsyncIterator(value);
    this.client.next(isSubscription ? this.untilDone(value[Symbol.asyncIterator]()) : value);
    if (this.hasLeft) setImmediate(() => this.run.unsubscribe());
  }

  private leave(): void {
    const { run, hold, context } = this;
    this.hasLeft = true;
    if (this.isStream || this.isHandedOn) return run.unsubscribe();
    if (run.closed || returnTypeOf(context) === Promise) return;
    const { clock } = hold.runtime;
    const timer = clock.setTimer(clock.now() + LONGEST_DOUBT_MS, () => run.unsubscribe());
    run.add(() => clock.clearTimer(timer));
  }

  private untilDone(iterator: AsyncIterator<unknown>): AsyncIterableIterator<unknown> {
    const end = (): void => this.run.unsubscribe();
    this.isHandedOn = true;
    return {
      next: () =>
        Promise.resolve(iterator.next()).then(
          (step) => (step.done && end(), step),
          (error) => (end(), Promise.reject(error)),
        ),
      return: async (value) => (end(), (await iterator.return?.(value)) ?? { done: true, value }),
      throw: async (error) => (end(), iterator.throw?.(error) ?? Promise.reject(error)),
      [Symbol.asyncIterator]() {
        return this;
      },
    };
  }

  /** A `@GrpcStreamCall` handler is given the call itself, and returns at once. */
  private awaitStreamCall(): void {
    const [call] = this.context.getArgs();
    if (this.context.getType() !== 'rpc' || !(call instanceof EventEmitter) || !this.departure) return;
    this.isHandedOn = true;
    call.once('finish', () => this.run.unsubscribe());
  }
}

/** As the compiler recorded it: `Promise` for an `async` method, and nothing certain for one with no annotation. */
const returnTypeOf = (context: ExecutionContext): unknown =>
  Reflect.getMetadata('design:returntype', context.getClass().prototype, context.getHandler().name);
