// What the library's decorators, guards and interceptors have in common.
import { SetMetadata, type Type } from '@nestjs/common';
import { show } from '../log.js';

const COVERED = Symbol('@AssumeCovered');
const EXEMPT = Symbol('exempt');

/**
 * Tells the start-up checks of cover that they cannot see, such as a guard that gets `Throttle` through `ModuleRef`.
 * Put it on a handler, on its class, or on such a guard. It protects nothing by itself.
 */
export function AssumeCovered(): ClassDecorator & MethodDecorator {
  return SetMetadata(COVERED, true);
}

/** @internal */
export const isAssumedCovered = (...targets: object[]): boolean =>
  targets.some((target) => Reflect.hasMetadata(COVERED, target));

/** Keeps `Throttle` and the interceptor off one of the library's own controllers. */
export const Exempt = (): ClassDecorator => SetMetadata(EXEMPT, true);

export const isExempt = (type: Type): boolean => Reflect.hasMetadata(EXEMPT, type);

/** Nest calls `new` on any function in `@UseGuards` or `@UseInterceptors`, and passes over a result that is neither. */
export function refuseNew(newTarget: unknown, advice: string): void {
  if (newTarget) throw new TypeError(advice);
}

/** Gives a wrapper the name, the length and the decorators' metadata of the method that it replaces. */
export function disguiseAs(method: object & { name: string; length?: number }, wrapper: object): void {
  Object.defineProperties(wrapper, { name: { value: method.name }, length: { value: method.length } });
  for (const mark of Reflect.getOwnMetadataKeys(method)) {
    Reflect.defineMetadata(mark, Reflect.getOwnMetadata(mark, method), wrapper);
  }
}

/**
 * Makes the subclasses behind `Base.for(...names)`. Equal names give the same class, so that a test can override it,
 * and it is called as it is written, so that Nest's errors make sense.
 */
export function variantsOf<T extends object>(
  base: Type<T>,
  mark: symbol,
): (names: string[], scope: object) => Type<T> {
  const variants = new Map<string, Type>();
  return (names, scope) => {
    const id = JSON.stringify(names);
    if (!variants.has(id)) {
      const variant = class extends (base as Type) {};
      Object.defineProperty(variant, 'name', { value: `${base.name}.for(${names.map(show).join(', ')})` });
      SetMetadata(mark, scope)(variant);
      variants.set(id, variant);
    }
    return variants.get(id)!;
  };
}
