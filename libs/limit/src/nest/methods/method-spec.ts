import type { Type } from '@nestjs/common';
import { lineageOf } from '../discovery.js';

export type Method = (this: unknown, ...args: unknown[]) => unknown;

/** The arguments of one `@CircuitBreaker` or `@Pace`, not yet checked. */
export interface Use {
  readonly name: string | undefined;
  readonly options: unknown;
}

/** What the decorators of one method say. It holds nothing of any app. */
export interface MethodSpec {
  readonly prototype: object;
  readonly key: string | symbol;
  readonly breakers: Use[];
  /** As they are written, from the top. */
  readonly paces: Use[];
  /** The positions of the parameters that are marked `@CallSignal()`. */
  readonly signals: number[];
  /** Set once the method is wrapped. */
  original?: Method;
}

const specsByPrototype = new WeakMap<object, MethodSpec[]>();

export function specOf(prototype: object, key: string | symbol): MethodSpec {
  const specs = specsByPrototype.get(prototype) ?? [];
  const spec = specs.find((other) => other.key === key) ?? {
    prototype,
    key,
    breakers: [],
    paces: [],
    signals: [],
  };
  if (!specs.includes(spec)) specsByPrototype.set(prototype, [...specs, spec]);
  return spec;
}

/** Those of a class and of its parents, nearest first. */
export const specsIn = (type: Type | undefined): MethodSpec[] =>
  lineageOf(type).flatMap(({ prototype }) => specsByPrototype.get(prototype) ?? []);

/** Marks the guard's wrapper of a handler with the method inside it, which may be a parent class's. Start-up knows the name as ours. */
export const WRAPPED = Symbol('@RateLimit');

/** Those of the `@CircuitBreaker` and `@Pace` decorators on a handler itself. */
export function specsOn(type: Type, handler: object): MethodSpec[] {
  const methods = [handler, Reflect.getMetadata(WRAPPED, handler)];
  return specsIn(type).filter(({ prototype, key }) => methods.includes(Reflect.get(prototype, key)));
}
