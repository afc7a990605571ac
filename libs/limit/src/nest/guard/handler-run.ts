import type { CallHandler, ExecutionContext } from '@nestjs/common';
import { EventEmitter } from 'node:events';
import { Writable } from 'node:stream';
import { setImmediate } from 'node:timers';
import { isObservable, Observable, type Observer, Subscription } from 'rxjs';
import { LimitException } from '../../exceptions.js';
import type { MaybePromise } from '../../maybe-async.js';
import { onAbort } from '../../time/abort.js';
import { refuse, transportOf } from '../transports/index.js';
import { departureOf } from '../transports/connection.js';
import { isSse } from '../internals/metadata.js';
import { returnTypeOf, showsPromise, watchingPromise } from './handler-promise.js';
import type { SlotHold } from './slot-hold.js';

/** Before its first value, a handler that is not `async` may be a promise at work or a silent stream. */
const LONGEST_DOUBT_MS = 5 * 60_000;

const isAsyncIterator = (value: unknown): value is AsyncIterableIterator<unknown> =>
  typeof (value as Partial<AsyncIterable<unknown>> | undefined)?.[Symbol.asyncIterator] === 'function';

/** One run of a handler. A stream ends when its client leaves; a promise cannot be stopped, and is seen out. */
export class HandlerRun {
  /** Closes when the run is over. */
  private readonly run = new Subscription();
  private readonly departure: AbortSignal | undefined;
  private readonly returnType: unknown;
  private isStream: boolean;
  /** Whether the promise of a handler that shows it has yet to resolve. */
  private isPending: boolean;
  private hasLeft = false;
  /** Whether the handler has handed on something that lasts longer than its Observable. */
  private isHandedOn = false;

  constructor(
    private readonly hold: SlotHold,
    private readonly context: ExecutionContext,
    private readonly client: Observer<unknown>,
    /** Called when a wrapped handler's promise resolves. Its stream begins once this one's does. */
    private readonly onResolved?: () => Promise<void>,
  ) {
    const handler = context.getHandler();
    const connection = transportOf(context).connection(context.getArgs());
    this.departure = connection && departureOf(connection);
    const isGrpcStream = context.getType() === 'rpc' && connection?.emitter instanceof Writable;
    this.returnType = returnTypeOf(context.getClass(), handler.name);
    this.isPending = showsPromise(handler);
    this.isStream = isGrpcStream || isSse(handler) || this.returnType === Observable;
  }

  /** Gives what to do when the client stops listening. */
  start(next: CallHandler): () => void {
    const { client, departure } = this;
    // Nest binds the handler to the async context of this call.
    const handled = this.isPending
      ? watchingPromise(
          (result) => this.watch(result),
          () => next.handle(),
        )
      : next.handle();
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

  private async watch(result: Promise<unknown>): Promise<unknown> {
    const value = await result;
    this.isPending = false;
    this.isStream ||= isObservable(value);
    if (this.hasLeft) this.leave();
    await this.onResolved?.();
    return value;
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
    this.isPending = false;
    const isSubscription = this.context.getType<string>() === 'graphql' && isAsyncIterator(value);
    this.client.next(isSubscription ? this.untilDone(value[Symbol.asyncIterator]()) : value);
    if (this.hasLeft) setImmediate(() => this.run.unsubscribe());
  }

  private leave(): void {
    const { run, hold } = this;
    this.hasLeft = true;
    if (this.isPending) return;
    if (this.isStream || this.isHandedOn) return run.unsubscribe();
    if (run.closed || this.returnType === Promise) return;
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
