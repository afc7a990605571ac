import { log, show } from '../../log.js';
import { disguiseAs, refuseNew } from '../decorating.js';
import { askForLink } from './app-link.js';
import { METHODS, type Methods } from './method-binder.js';
import type {
  AsyncMethodDecorator,
  MethodOptions,
  OwnBreakerOptions,
  PaceOptions,
} from './method-options.js';
import { type Method, type MethodSpec, specOf } from './method-spec.js';

const NOT_AN_INTERCEPTOR =
  '@CircuitBreaker and @Pace are decorators: put them on the method, or use @UseInterceptors(CircuitBreakerInterceptor)';
const NO_APP =
  'no LimitModule knows its instance. Let Nest construct the class, in an app with LimitModule.forRoot()';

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

/** Notes a decorator's arguments. Stacked decorators share one wrapper. */
function decorator(note: (spec: MethodSpec) => void): AsyncMethodDecorator {
  return function (prototype: object, key: string | symbol, descriptor: PropertyDescriptor): void {
    refuseNew(new.target, NOT_AN_INTERCEPTOR);
    if (key === undefined) {
      throw new TypeError(
        `@CircuitBreaker and @Pace go on methods, but one is on the class ${show(Reflect.get(prototype, 'name'))}. ` +
          'Put it on each method; for all the handlers of a controller, use @UseInterceptors(CircuitBreakerInterceptor)',
      );
    }
    if (typeof prototype === 'function' || typeof descriptor?.value !== 'function') {
      throw new TypeError(`@CircuitBreaker and @Pace go on instance methods, and ${show(key)} is none`);
    }
    const spec = specOf(prototype, key);
    if (!spec.original) descriptor.value = wrap(spec, descriptor.value);
    note(spec);
  };
}

/** Sends a method's calls to the app that its instance belongs to. */
function wrap(spec: MethodSpec, original: Method): Method {
  const label = `${spec.prototype.constructor.name}.${String(spec.key)}`;
  let hasWarned = false;

  function wrapper(this: unknown, ...args: unknown[]): unknown {
    const method = (this as { [METHODS]?: Methods } | undefined)?.[METHODS]?.get(spec);
    if (method) return method.call(this as object, args);
    if (!hasWarned) log.warn(`${show(label)} runs unprotected: ${NO_APP}`);
    hasWarned = true;
    return original.apply(this, args);
  }

  spec.original = original;
  disguiseAs(original, wrapper);
  askForLink(spec.prototype);
  return wrapper;
}
