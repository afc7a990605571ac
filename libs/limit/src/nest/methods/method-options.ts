import type { Observable } from 'rxjs';
import type { BreakerOptions, CallOptions, FailureRules } from '../../config/breaker-options.js';
import type { Duration } from '../../config/value-types.js';

/** A function of the method's arguments. Annotate the parameters that it uses. */
export type ArgumentsReader<T> = (...args: never[]) => T;

type Returning<Result> = (...args: never[]) => Result;

/**
 * A decorator for a method that returns a Promise, an Observable or an async iterable. As overloads, and not one over a union,
 * it also passes for a `MethodDecorator`, which `applyDecorators` asks for.
 */
export interface AsyncMethodDecorator {
  <M extends Returning<PromiseLike<unknown>>>(
    target: object,
    key: string | symbol,
    method: TypedPropertyDescriptor<M>,
  ): void;
  <M extends Returning<AsyncIterable<unknown>>>(
    target: object,
    key: string | symbol,
    method: TypedPropertyDescriptor<M>,
  ): void;
  <M extends Returning<Observable<unknown>>>(
    target: object,
    key: string | symbol,
    method: TypedPropertyDescriptor<M>,
  ): void;
}

/** What `@CircuitBreaker` and `@Pace` have in common. */
export interface FallbackOptions {
  /** Answers failures and refusals: a method's name or a function, called as `(error, ...args)` with the same `this`. */
  fallback?: string | { answer(error: unknown, ...args: never[]): unknown }['answer'];
  /** What the method returns, where neither `async` nor its annotation tells. */
  returns?: 'promise' | 'observable' | 'async-iterable';
}

/** The options of `@CircuitBreaker` that belong to the one method. */
export interface MethodOptions extends FallbackOptions, CallOptions, FailureRules {
  /** For each attempt, in place of the breaker's. */
  timeout?: Duration | false;
  /** A separate circuit and bulkhead for each key, such as a host or a tenant. Default: one for all calls. */
  key?: ArgumentsReader<string | number | undefined>;
  /** Names the result for `merge` and `lastGood`. It must hold all that the result depends on, such as the tenant. */
  resultKey?: ArgumentsReader<string | number | undefined>;
}

/** The options of a `@CircuitBreaker` that has a breaker of its own. */
export interface OwnBreakerOptions extends MethodOptions, BreakerOptions {}

/** The options of `@Pace`. */
export interface PaceOptions extends FallbackOptions {
  /** Whose allowance a call spends. Default `'global'`. */
  key?: 'global' | ArgumentsReader<string | number>;
  /** Permits that a call spends. Default 1. */
  cost?: number | ArgumentsReader<number>;
}
