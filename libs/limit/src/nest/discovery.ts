import type { Type } from '@nestjs/common';
import { MetadataScanner, type ModulesContainer } from '@nestjs/core';
import { typesOf, wrappersOf } from './internals/container.js';
import { type EnhancerKind, enhancersOn, HANDLER_MARKS, type HandlerKind } from './internals/metadata.js';

export type { HandlerKind };

/** A method, as `ExecutionContext.getHandler()` gives it. */
export type Handler = object & { readonly name: string };

export const kindOf = (handler: Handler): HandlerKind | undefined =>
  HANDLER_MARKS.find(([, mark]) => Reflect.hasMetadata(mark, handler))?.[0];

/** The classes that Nest will construct, in any scope. They are known before any of them is. */
export function classesOf(modules: ModulesContainer): Type[] {
  const types = wrappersOf(modules).map(({ metatype, inject }) => (inject ? undefined : metatype));
  return [...new Set(types)].filter((type): type is Type => typeof type?.prototype === 'object');
}

/** A class and its parents, nearest first. */
export const lineageOf = (type: Type | null | undefined): Type[] =>
  type?.prototype ? [type, ...lineageOf(Object.getPrototypeOf(type))] : [];

const methodNamesOf = (type: Type): string[] => new MetadataScanner().getAllMethodNames(type.prototype);

export const methodsOf = (type: Type): Handler[] => methodNamesOf(type).map((name) => type.prototype[name]);

/** A method of one of an app's classes. It has a kind if Nest calls it as a handler. */
export interface Member {
  readonly type: Type;
  readonly handler: Handler;
  readonly kind: HandlerKind | undefined;
}

export const membersOf = (modules: ModulesContainer): Member[] =>
  classesOf(modules).flatMap((type) =>
    methodsOf(type).map((handler) => ({ type, handler, kind: kindOf(handler) })),
  );

/** Global enhancers miss a gateway before Nest 12, and a hybrid app's microservice without `inheritAppConfig`. */
export const mayMissGlobals = ({ kind }: Member): boolean => kind === 'gateway' || kind === 'microservice';

/**
 * The method that a handler stands for. Tracing hands guards and interceptors a wrapper, which has the method's name
 * and a copy of its metadata. The name alone may not tell, as another decorator's wrappers can all have the same one.
 */
function methodBehind(type: Type, handler: Handler): Handler {
  const methods = methodsOf(type);
  const kind = kindOf(handler);
  if (!kind || methods.includes(handler)) return handler;
  const namesakes = methods.filter(
    (method) => kindOf(method) === kind && (!method.name || method.name === handler.name),
  );
  return namesakes.toSorted((a, b) => differences(a, handler) - differences(b, handler))[0] ?? handler;
}

function differences(a: Handler, b: Handler): number {
  const keys = new Set([...Reflect.getMetadataKeys(a), ...Reflect.getMetadataKeys(b)]);
  return [...keys].filter((key) => Reflect.getMetadata(key, a) !== Reflect.getMetadata(key, b)).length;
}

/** Another decorator's wrapper may have lost the method's name. */
export const nameOf = (type: Type, handler: Handler): string =>
  methodNamesOf(type).find((name) => type.prototype[name] === handler) ?? handler.name;

/** `Class.method`. */
export const labelOf = (type: Type, handler: Handler): string => `${type.name}.${nameOf(type, handler)}`;

/** The classes of the guards or interceptors that are bound on these classes and handlers. */
export const boundOn = (kind: EnhancerKind, ...targets: (Type | Handler)[]): Type[] =>
  typesOf(targets.flatMap((target) => enhancersOn(kind, target)));

/**
 * Works something out once for each handler of each class. A subclass has an entry of its own for what it inherits,
 * and a tracing wrapper shares the entry of the method that it wraps.
 */
export class MemberCache<Method extends Handler, Value> {
  private readonly byType = new WeakMap<Type, WeakMap<Method, Value>>();

  constructor(private readonly create: (type: Type, member: Method) => Value) {}

  get(type: Type, member: Method): Value {
    let values = this.byType.get(type);
    if (!values) this.byType.set(type, (values = new WeakMap()));
    let value = values.get(member);
    if (value === undefined) {
      const method = methodBehind(type, member) as Method;
      value = method === member ? this.create(type, member) : this.get(type, method);
      values.set(member, value);
    }
    return value;
  }

  /** Lets a method that has replaced another share its entry. */
  replace(type: Type, member: Method, replacement: Method): void {
    const value = this.get(type, member);
    this.byType.get(type)!.set(replacement, value);
  }
}

/** Hands out names that differ. Start-up asks in the same order in every process, so replicas agree on them. */
export class Names {
  private readonly taken: Set<string>;

  constructor(reserved: Iterable<string> = []) {
    this.taken = new Set(reserved);
  }

  claim(wanted: string): string {
    let name = wanted;
    for (let suffix = 2; this.taken.has(name); suffix++) name = `${wanted}#${suffix}`;
    this.taken.add(name);
    return name;
  }
}
