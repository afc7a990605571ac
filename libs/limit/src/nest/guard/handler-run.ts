import type { ExecutionContext } from '@nestjs/common';
import { setImmediate } from 'node:timers';
import { isObservable, Observable } from 'rxjs';
import { ClientLeftException, LimitException } from '../../exceptions.js';
import { after, isAsyncIterable, isThenable, type MaybePromise } from '../../maybe-async.js';
import { refundBill } from '../bill.js';
import { type Connection, departureOf, onClosed } from '../transports/connection.js';
import { passEvent } from '../transports/events.js';
import { operationOf } from '../transports/graphql.js';
import { refuse, transportOf } from '../transports/index.js';
import { isEvent, tcpConnectionOf } from '../transports/rpc.js';
import { announceClose, isAbandoned } from './departure.js';
import type { SlotHold } from './slot-hold.js';

/**
 * Keeps a request's slots for one run of its handler. A promise cannot be stopped, and is seen out. A stream keeps them
 * until it ends or its client leaves.
 */
export class HandlerRun {
  constructor(
    private readonly hold: SlotHold,
    private readonly context: ExecutionContext,
  ) {}

  /** Gives what Nest is to take for the handler's result. */
  start(callHandler: () => unknown): unknown {
    const { hold, context } = this;
    if (isAbandoned(context)) {
      refundBill(context);
      throw new ClientLeftException(context.getHandler().name);
    }
    const end = hold.keep();
    const fail = (error: unknown): never => {
      end();
      throw error;
    };
    const handOn = (value: unknown): unknown => {
      const followed = this.follow(value);
      end();
      return followed;
    };
    try {
      const result = after(this.takeSlots(), () => this.call(callHandler));
      return isThenable(result) ? Promise.resolve(result).then(handOn, fail) : handOn(result);
    } catch (error) {
      return fail(error);
    }
  }

  private get connection(): Connection | undefined {
    return transportOf(this.context).connection(this.context.getArgs());
  }

  private takeSlots(): MaybePromise<void> {
    const { hold, context } = this;
    if (hold.begin()) return;
    if (isEvent(context)) {
      const decide = () => hold.begin() || hold.takeAgain(undefined);
      const resumeDeadline = hold.runtime.requests.current()?.pause();
      return passEvent(context, hold.runtime, { keys: hold.keys, decide }).then(resumeDeadline);
    }
    const { connection } = this;
    return hold.takeAgain(connection && departureOf(connection)).catch((error: unknown) => {
      if (error instanceof LimitException)
        return refuse({ exception: error, context, runtime: hold.runtime });
      refundBill(context);
      throw new ClientLeftException(context.getHandler().name);
    });
  }

  private call(callHandler: () => unknown): unknown {
    const { connection, hold } = this;
    if (connection) announceClose(connection);
    if (connection?.isClosed) hold.limitToLease();
    return callHandler();
  }

  /** Goes on keeping the slots for whatever outlasts the handler's result. */
  private follow(value: unknown): unknown {
    const { context, connection } = this;
    if (isObservable(value)) return this.followStream(value);
    if (
      context.getType<string>() === 'graphql' &&
      operationOf(context.getArgs()) === 'subscription' &&
      isAsyncIterable(value)
    )
      return this.followIterator(value[Symbol.asyncIterator]());
    // A `@GrpcStreamCall` handler is given the call itself, and returns at once.
    if (context.getType() === 'rpc' && connection && connection.emitter === context.getArgByIndex(0))
      connection.emitter.once('finish', this.keepWhileConnected());
    return value;
  }

  private followStream(stream: Observable<unknown>): Observable<unknown> {
    // Nest subscribes within this turn, or never.
    const endWait = this.hold.keep();
    setImmediate(endWait);
    return new Observable((subscriber) => {
      subscriber.add(this.keepWhileConnected());
      endWait();
      return stream.subscribe(subscriber);
    });
  }

  private followIterator(iterator: AsyncIterator<unknown>): AsyncIterableIterator<unknown> {
    const end = this.keepWhileConnected();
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

  /** Gives the way to end it sooner. The stream of an event has no client. */
  private keepWhileConnected(): () => void {
    const { context } = this;
    const isRequest = context.getType() === 'rpc' && !isEvent(context);
    const connection = this.connection ?? (isRequest ? tcpConnectionOf(context.getArgs()) : undefined);
    const end = this.hold.keep();
    const stopListening = connection && onClosed(connection, end);
    return () => {
      stopListening?.();
      end();
    };
  }
}
