// What Nest knows of who injects whom.
import { Scope } from '@nestjs/common';
import {
  PARAMTYPES_METADATA,
  PROPERTY_DEPS_METADATA,
  SELF_DECLARED_DEPS_METADATA,
} from '@nestjs/common/constants.js';
import type { ModulesContainer } from '@nestjs/core';
import { type Provider, wrappersOf } from './container.js';

/** Takes a token out of `forwardRef()`, or out of `{ token, optional }`. */
function tokenIn(dependency: unknown): unknown {
  const { forwardRef, token } = typeof dependency === 'object' ? Object(dependency) : Object();
  return forwardRef?.() ?? token ?? dependency;
}

function injectedInto(type: object): unknown[] {
  const listed = <T>(key: string): T[] => Reflect.getMetadata(key, type) ?? [];
  return [
    ...listed(PARAMTYPES_METADATA),
    ...listed<{ param: unknown }>(SELF_DECLARED_DEPS_METADATA).map(({ param }) => param),
    ...listed<{ type: unknown }>(PROPERTY_DEPS_METADATA).map(({ type }) => type),
  ].map(tokenIn);
}

/** Gives a way to list all the tokens and classes that a token, a class or an instance is made from, at any depth. */
export function ingredientsIn(modules: ModulesContainer): (start: unknown[]) => unknown[] {
  const direct = new Map<unknown, unknown[]>();
  for (const { token, instance, metatype, inject } of wrappersOf(modules)) {
    const parts = [token, ...(inject ? inject.map(tokenIn) : [metatype])];
    for (const id of [token, instance]) if (id) direct.set(id, [...(direct.get(id) ?? []), ...parts]);
  }
  return (start) => {
    const found = new Set(start);
    for (const each of found) {
      const injected = typeof each === 'function' ? injectedInto(each) : [];
      for (const part of [...(direct.get(each) ?? []), ...injected]) found.add(part);
    }
    return [...found];
  };
}

/** The classes for which something else is provided, as by a test's `overrideGuard`. */
export const replacedIn = (modules: ModulesContainer): Set<unknown> =>
  new Set(wrappersOf(modules).flatMap(({ token, metatype }) => (token === metatype ? [] : [token])));

/** The names along the way from a token's dependencies to one that is request-scoped. Empty if there is none. */
export async function pathToRequestScope(modules: ModulesContainer, token: unknown): Promise<string[]> {
  const root = wrappersOf(modules).find((provider) => provider.token === token);
  // Nest notes a provider's dependencies as it resolves them.
  await root?.settlementSignal?.asPromise();
  const seen = new Set<Provider>();
  const pathFrom = (provider: Provider | undefined): Provider[] => {
    if (!provider || seen.has(provider)) return [];
    seen.add(provider);
    if (provider.scope === Scope.REQUEST) return [provider];
    const properties = provider.getPropertiesMetadata()?.map(({ wrapper }) => wrapper) ?? [];
    const rest = [...(provider.getCtorMetadata() ?? []), ...properties]
      .map(pathFrom)
      .find(({ length }) => length);
    return rest ? [provider, ...rest] : [];
  };
  return pathFrom(root)
    .slice(1)
    .map(({ name }) => String(name));
}
