import { refuseNew } from '../decorating.js';
import type {
  AsyncMethodDecorator,
  MethodOptions,
  OwnBreakerOptions,
  PaceOptions,
} from './method-options.js';
import { type MethodSpec, specOf } from './method-spec.js';
import { wrap } from './wrap.js';

const NOT_AN_INTERCEPTOR =
  '@CircuitBreaker and @Pace are decorators: put them on the method, or use @UseInterceptors(CircuitBreakerInterceptor)';

const decorator = (note: (spec: MethodSpec) => void) =>
  function (prototype: object, key: string | symbol, descriptor: PropertyDescriptor): void {
    refuseNew(new.target, NOT_AN_INTERCEPTOR);
    note(wrap(prototype, key, descriptor));
  };

/** Protects a method with a breaker of its own, called `Class.method`. */
export function CircuitBreaker(options?: OwnBreakerOptions): AsyncMethodDecorator;
/** Protects a method with a breaker from the module's `breakers`, shared by all who name it. */
export function CircuitBreaker(name: string, options?: MethodOptions): AsyncMethodDecorator;
export function CircuitBreaker(
  first?: string | OwnBreakerOptions,
  second?: MethodOptions,
): AsyncMethodDecorator {
  refuseNew(new.target, NOT_AN_INTERCEPTOR);
  const use =
    typeof first === 'string'
      ? { name: first, options: second }
      : { name: undefined, options: first ?? second };
  return decorator((spec) => spec.breakers.push(use));
}

/**
 * Takes from the named limit before each call, waiting up to its `maxWait`, else fails with `PaceExceededException`.
 * Several on one method are all charged or none.
 */
export function Pace(name: string, options?: PaceOptions): AsyncMethodDecorator {
  return decorator((spec) => spec.paces.unshift({ name, options }));
}

/** Marks the parameter that gets each attempt's `AbortSignal`, joined with any signal that the caller passed there. */
export function CallSignal(): ParameterDecorator {
  return (prototype, key, index) => void specOf(prototype, key!).signals.push(index);
}
