// What the library reads from, and sets in, Nest's container of modules.
import type { Type } from '@nestjs/common';
import { ApplicationConfig, type ModulesContainer } from '@nestjs/core';
import { reportMissing } from './missing.js';

/** In an application context, the first releases of Nest 10 inject `undefined` for the configuration. */
export const NO_CONFIG = new ApplicationConfig();

export const wrappersOf = (modules: ModulesContainer) =>
  [...modules.values()].flatMap(({ controllers, providers, injectables }) => [
    ...controllers.values(),
    ...providers.values(),
    ...injectables.values(),
  ]);

export type Provider = ReturnType<typeof wrappersOf>[number];

/** Sets a module's distance from the root, by which Nest orders its lifecycle hooks. */
export function setDistance(modules: ModulesContainer, type: object, distance: number): void {
  const module = [...modules.values()].find(({ metatype }) => metatype === type)!;
  if (typeof module.distance === 'number') module.distance = distance;
  else reportMissing('Module.distance', "the library may stop before the app's shutdown hooks have run");
}

/** The classes of the global guards or interceptors, of any scope. */
export function globalEnhancersOf(app = NO_CONFIG, kind: 'guards' | 'interceptors'): Type[] {
  const [singletons, scoped] =
    kind === 'guards'
      ? [app.getGlobalGuards(), app.getGlobalRequestGuards()]
      : [app.getGlobalInterceptors(), app.getGlobalRequestInterceptors()];
  return typesOf([...singletons, ...scoped.flatMap(({ metatype }) => metatype ?? [])]);
}

/** The global guards: the instance of each singleton, and the class of any other. */
export const globalGuardsOf = (app = NO_CONFIG): object[] => [
  ...app.getGlobalGuards(),
  ...app.getGlobalRequestGuards().flatMap(({ metatype, inject }) => (inject ?? [metatype]).map(Object)),
];

export const controllersOf = (modules: ModulesContainer): unknown[] =>
  [...modules.values()].flatMap(({ controllers }) => [...controllers.keys()]);

export const hasGraphql = (modules: ModulesContainer): boolean =>
  [...modules.values()].some(({ providers }) => providers.has('GqlModuleOptions'));

/** Whether `onRpcServer` works in this version of Nest. */
export const tellsOfRpcServers = (modules: ModulesContainer): boolean => 'getRpcTargetRegistry' in modules;

/** The classes of guards or interceptors, which may be bound as classes or as instances. */
export const typesOf = (enhancers: readonly object[]): Type[] =>
  enhancers.map((enhancer) => (typeof enhancer === 'function' ? enhancer : enhancer.constructor) as Type);

/** This method came with that behaviour in Nest 12, which has no other way to tell its version. */
export const globalsReachGateways = (app = NO_CONFIG): boolean => 'getGlobalPreRequestHooks' in app;

interface GraphqlOptions {
  readonly include?: unknown[];
  readonly fieldResolverEnhancers?: string[];
}

/** Whether every GraphQL endpoint that serves a class runs this kind of enhancer on its field resolvers. */
export function runsOnFields(modules: ModulesContainer, type: Type, enhancer: string): boolean {
  const all = [...modules.values()];
  return all.every(({ providers }) => {
    const options = providers.get('GqlModuleOptions')?.instance as GraphqlOptions | undefined;
    if (!options || options.fieldResolverEnhancers?.includes(enhancer)) return true;
    const { include } = options;
    if (!include?.length) return false;
    const served = new Set(all.filter(({ metatype }) => include.includes(metatype)));
    for (const { imports } of served) for (const module of imports) served.add(module);
    const resolvers = [...served].flatMap((module) => [...module.providers.values()]);
    return !resolvers.some(({ metatype, instance }) => metatype === type || instance instanceof type);
  });
}

/** Calls back with the server of each of an app's microservices, before it listens. Older versions tell of none. */
export function onRpcServer(modules: ModulesContainer, use: (server: object) => void): void {
  modules.getRpcTargetRegistry?.<object>().subscribe(use);
}
