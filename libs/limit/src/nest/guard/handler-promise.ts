// Nest shows an interceptor only the values of a handler's stream. So for `async stream()`, it cannot tell a body that
// still runs from a stream that is silent. Such a method is wrapped, to show its promise.
import type { Type } from '@nestjs/common';
import { AsyncLocalStorage } from 'node:async_hooks';
import { type Handler, kindOf, nameOf } from '../discovery.js';
import { disguiseAs } from '../disguise.js';
import { isSse } from '../internals/metadata.js';

const SHOWS_PROMISE = Symbol('showsPromise');

/** Gets the handler's promise, and gives the one that Nest is to see. */
type Watcher = (result: Promise<unknown>) => Promise<unknown>;

const watchers = new AsyncLocalStorage<{ watcher?: Watcher }>();

export const showsPromise = (handler: Handler): boolean => Reflect.hasMetadata(SHOWS_PROMISE, handler);

/** As the compiler recorded it: `Promise` for an `async` method, and nothing certain for one with no annotation. */
export const returnTypeOf = (type: Type, name: string): unknown =>
  Reflect.getMetadata('design:returntype', type.prototype, name);

/** Wraps the method if it is `async` and may give a stream. Gives the method as it then is. */
export function showPromise(type: Type, handler: Handler): Handler {
  const name = nameOf(type, handler);
  const mayStream = isSse(handler) || kindOf(handler) === 'microservice';
  if (!mayStream || showsPromise(handler) || returnTypeOf(type, name) !== Promise) return handler;

  function wrapper(this: unknown, ...args: unknown[]): unknown {
    const store = watchers.getStore() ?? {};
    const { watcher } = store;
    // A handler that this one calls is not the request's.
    delete store.watcher;
    const result: unknown = Reflect.apply(handler as CallableFunction, this, args);
    return watcher ? watcher(Promise.resolve(result)) : result;
  }
  disguiseAs(handler, wrapper);
  Reflect.defineMetadata(SHOWS_PROMISE, true, wrapper);
  Object.defineProperty(type.prototype, name, { value: wrapper, writable: true, configurable: true });
  return wrapper;
}

/** Hands `watcher` the promise of the wrapped handler that `run` sets going. */
export const watchingPromise = <T>(watcher: Watcher, run: () => T): T => watchers.run({ watcher }, run);
