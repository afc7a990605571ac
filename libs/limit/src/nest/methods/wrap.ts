import { log, show } from '../../log.js';
import { disguiseAs } from '../decorating.js';
import { askForLink } from './app-link.js';
import { METHODS, type Methods } from './method-binder.js';
import { type Method, type MethodSpec, specOf } from './method-spec.js';

/** Sends a method's calls to the app that its instance belongs to. Stacked decorators share the one wrapper. */
export function wrap(prototype: object, key: string | symbol, descriptor: PropertyDescriptor): MethodSpec {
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
  if (spec.original) return spec;
  const original: Method = (spec.original = descriptor.value);
  let hasWarned = false;

  function wrapper(this: { [METHODS]?: Methods } | undefined, ...args: unknown[]): unknown {
    const method = this?.[METHODS]?.get(spec);
    if (method) return method.call(this!, args);
    if (!hasWarned) warnOfNoApp(`${prototype.constructor.name}.${String(key)}`);
    hasWarned = true;
    return original.apply(this, args);
  }

  disguiseAs(original, wrapper);
  descriptor.value = wrapper;
  askForLink(prototype);
  return spec;
}

function warnOfNoApp(label: string): void {
  log.warn(
    `${show(label)} runs unprotected: no LimitModule knows its instance. Let Nest construct the class, in an app with LimitModule.forRoot()`,
  );
}
