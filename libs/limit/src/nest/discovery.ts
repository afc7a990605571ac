import type { Type } from '@nestjs/common';
import { MetadataScanner, type ModulesContainer } from '@nestjs/core';

/** A method, as `ExecutionContext.getHandler()` gives it. */
export type Handler = object & { readonly name: string };

export type HandlerKind = 'route' | 'resolver' | 'field' | 'gateway' | 'microservice';

/** The metadata by which Nest's packages mark a handler. A field resolver has a resolver's mark too. */
const MARKS: [HandlerKind, string][] = [
  ['route', 'method'],
  ['field', 'graphql:resolve_property'],
  ['resolver', 'graphql:resolver_type'],
  ['gateway', 'websockets:message_mapping'],
  ['microservice', 'microservices:pattern'],
];

export const kindOf = (handler: Handler): HandlerKind | undefined =>
  MARKS.find(([, mark]) => Reflect.hasMetadata(mark, handler))?.[0];

export const wrappersOf = (modules: ModulesContainer) =>
  [...modules.values()].flatMap(({ controllers, providers, injectables }) => [
    ...controllers.values(),
    ...providers.values(),
    ...injectables.values(),
  ]);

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

/**
 * The method that a handler stands for. Tracing hands guards and interceptors a wrapper, which has the method's name
 * and a copy of its metadata. The name alone may not tell, as another decorator's wrappers can all have the same one.
 */
export function methodBehind(type: Type, handler: Handler): Handler {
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

/** The classes of guards or interceptors, which may be bound as classes or as instances. */
export const typesOf = (enhancers: readonly object[]): Type[] =>
  enhancers.map((enhancer) => (typeof enhancer === 'function' ? enhancer : enhancer.constructor) as Type);

/** The classes of the guards or interceptors that are bound on these classes and handlers. */
export const boundOn = (kind: 'guards' | 'interceptors', ...targets: (Type | Handler)[]): Type[] =>
  typesOf(targets.flatMap((target) => Reflect.getMetadata(`__${kind}__`, target) ?? []));
