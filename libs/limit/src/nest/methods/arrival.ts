// The wrappers of a handler get only its arguments. What else they need comes through the async context, which Nest
// carries over from the innermost interceptor.
import type { ExecutionContext } from '@nestjs/common';
import { AsyncLocalStorage } from 'node:async_hooks';
import { nameOf } from '../discovery.js';

/** Calls the handler, and gives the result that Nest is to see. */
export type Watcher = (callHandler: () => unknown) => unknown;

/** A request on its way to its handler. Each wrapper takes its part out, so that the handler's own calls find none. */
export interface Arrival {
  /** For a `@CircuitBreaker` or a `@Pace`, which holds a refused event, and tells a quota that the body has begun. */
  context?: ExecutionContext;
  watcher?: Watcher;
}

export const arrivals = new AsyncLocalStorage<Arrival>();

/** The request that Nest is calling this method with. */
export function takeArrival(self: object, key: string | symbol): ExecutionContext | undefined {
  const arrival = arrivals.getStore();
  const context = arrival?.context;
  if (!context || !(self instanceof context.getClass())) return undefined;
  if (nameOf(context.getClass(), context.getHandler()) !== key) return undefined;
  arrival.context = undefined;
  return context;
}
