// Nest shows an interceptor only the values of a handler's stream, so it cannot tell a promise that still works from a
// stream that is silent. A handler that holds slots is wrapped, to show what it gives.
import type { Type } from '@nestjs/common';
import { AsyncLocalStorage } from 'node:async_hooks';
import { type Handler, nameOf } from '../discovery.js';
import { disguiseAs } from '../disguise.js';
import { WRAPPED } from '../methods/method-spec.js';

/** Calls the handler, and gives the result that Nest is to see. */
export type Watcher = (callHandler: () => unknown) => unknown;

const watchers = new AsyncLocalStorage<{ watcher?: Watcher }>();

/** Gives the method as it then is. */
export function wrapHandler(type: Type, handler: Handler): Handler {
  if (Reflect.hasMetadata(WRAPPED, handler)) return handler;

  function wrapper(this: unknown, ...args: unknown[]): unknown {
    const call = (): unknown => Reflect.apply(handler as CallableFunction, this, args);
    const store = watchers.getStore();
    const watcher = store?.watcher;
    if (!watcher) return call();
    // A handler that this one calls is not the request's.
    store.watcher = undefined;
    return watcher(call);
  }
  disguiseAs(handler, wrapper);
  Reflect.defineMetadata(WRAPPED, handler, wrapper);
  const name = nameOf(type, handler);
  Object.defineProperty(type.prototype, name, { value: wrapper, writable: true, configurable: true });
  return wrapper;
}

/** Hands `watcher` the call of the wrapped handler that `run` sets going. Nest carries the async context over to it. */
export const watchingHandler = <T>(watcher: Watcher, run: () => T): T => watchers.run({ watcher }, run);
