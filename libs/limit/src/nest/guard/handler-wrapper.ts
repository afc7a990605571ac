// Nest shows an interceptor only the values of a handler's stream, so it cannot tell a promise that still works from a
// stream that is silent. A handler that holds slots is wrapped, to show what it gives.
import type { Type } from '@nestjs/common';
import { type Handler, nameOf } from '../discovery.js';
import { disguiseAs } from '../decorating.js';
import { arrivals } from '../methods/arrival.js';
import { WRAPPED } from '../methods/method-spec.js';

/** Gives the method as it then is. */
export function wrapHandler(type: Type, handler: Handler): Handler {
  if (Reflect.hasMetadata(WRAPPED, handler)) return handler;

  function wrapper(this: unknown, ...args: unknown[]): unknown {
    const call = (): unknown => Reflect.apply(handler as CallableFunction, this, args);
    const arrival = arrivals.getStore();
    const watcher = arrival?.watcher;
    if (!watcher) return call();
    arrival.watcher = undefined;
    return watcher(call);
  }
  disguiseAs(handler, wrapper);
  Reflect.defineMetadata(WRAPPED, handler, wrapper);
  const name = nameOf(type, handler);
  Object.defineProperty(type.prototype, name, { value: wrapper, writable: true, configurable: true });
  return wrapper;
}
