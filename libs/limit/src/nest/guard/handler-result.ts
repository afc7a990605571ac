// What a handler gives may outlast it. A stream keeps the slots until it ends or its client leaves.
import type { ExecutionContext } from '@nestjs/common';
import { setImmediate } from 'node:timers';
import { isObservable, Observable } from 'rxjs';
import { isAsyncIterable } from '../../maybe-async.js';
import { onClosed } from '../transports/connection.js';
import { operationOf } from '../transports/graphql.js';
import { clientOf } from '../transports/index.js';
import { isEvent, tcpConnectionOf } from '../transports/rpc.js';

/** Keeps the slots until the function that it gives is called. */
type Keep = () => () => void;

/** Gives what Nest is to take for the result. */
export function followResult(result: unknown, context: ExecutionContext, keep: Keep): unknown {
  const [type, args, client] = [context.getType<string>(), context.getArgs(), clientOf(context)];
  const keepWhileConnected: Keep = () => {
    // The stream of an event has no client.
    const connection = client ?? (type === 'rpc' && !isEvent(context) ? tcpConnectionOf(args) : undefined);
    const end = keep();
    const stopListening = connection && onClosed(connection, end);
    return () => {
      stopListening?.();
      end();
    };
  };
  if (isObservable(result)) {
    // Nest subscribes within this turn, or never.
    const endWait = keep();
    setImmediate(endWait);
    return new Observable((subscriber) => {
      subscriber.add(keepWhileConnected());
      endWait();
      return result.subscribe(subscriber);
    });
  }
  if (type === 'graphql' && operationOf(args) === 'subscription' && isAsyncIterable(result))
    return followIterator(result[Symbol.asyncIterator](), keepWhileConnected());
  // A `@GrpcStreamCall` handler is given the call itself, and returns at once.
  if (type === 'rpc' && client && client.emitter === args[0])
    client.emitter.once('finish', keepWhileConnected());
  return result;
}

function followIterator(iterator: AsyncIterator<unknown>, end: () => void): AsyncIterableIterator<unknown> {
  return {
    next() {
      const step = Promise.resolve(iterator.next());
      step.then(({ done }) => done && end(), end);
      return step;
    },
    async return(value) {
      end();
      return (await iterator.return?.(value)) ?? { done: true, value };
    },
    async throw(error) {
      end();
      return iterator.throw?.(error) ?? Promise.reject(error);
    },
    [Symbol.asyncIterator]() {
      return this;
    },
  };
}
