// Nest injects nothing into what `useFactory` and `useValue` give, so those instances are sought out.
import { Scope, type Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { type Provider, wrappersOf } from './container.js';
import { reportMissing } from './missing.js';

interface Adopter {
  adopt(instance: unknown): void;
}

const factoriesAndValuesIn = (modules: ModulesContainer): Provider[] =>
  wrappersOf(modules).filter(({ metatype, inject, isAlias }) => !isAlias && (inject || !metatype));

function adoptFrom(provider: Provider, adopter: Adopter): void {
  for (const host of [provider, ...provider.getStaticTransientInstances()]) adopter.adopt(host?.instance);
}

/** The classes of the objects that Nest holds by now. An object's own `constructor` may be a mock's or a proxy's. */
export const providedClassesOf = (modules: ModulesContainer): Type[] =>
  factoriesAndValuesIn(modules)
    .map(({ instance }) => Object.getPrototypeOf(instance ?? {})?.constructor)
    .filter((type) => typeof type?.prototype === 'object');

/** Hands over the instances that Nest holds by now. */
export function adoptInstances(modules: ModulesContainer, adopter: Adopter): void {
  for (const provider of factoriesAndValuesIn(modules)) adoptFrom(provider, adopter);
}

/**
 * Hands over what the factories give from now on. A singleton is read once Nest has it. Nest keeps no list of what it
 * makes for each request or consumer, so only those factories are wrapped.
 */
export function watchFactories(modules: ModulesContainer, adopter: Adopter): void {
  const factories = factoriesAndValuesIn(modules).filter(({ inject }) => inject);
  if (!factories.every((provider) => typeof provider.isDependencyTreeStatic === 'function')) {
    return reportMissing(
      'InstanceWrapper.isDependencyTreeStatic',
      'what scoped factories give is unprotected',
    );
  }
  // Nest reports a factory that fails. What the adopter throws has nobody to hear it here, and is met again at `init()`.
  for (const provider of factories) watch(provider, adopter).catch(() => {});
}

async function watch(provider: Provider, adopter: Adopter): Promise<void> {
  const { scope, settlementSignal } = provider;
  const maybeSingleton = scope !== Scope.REQUEST && scope !== Scope.TRANSIENT && settlementSignal;
  if (!maybeSingleton) wrap(provider, adopter);
  await settlementSignal?.asPromise();
  // It may depend on a request-scoped provider. Nest remembers its first answer, so it must not be asked any earlier.
  if (maybeSingleton && !provider.isDependencyTreeStatic()) wrap(provider, adopter);
  adoptFrom(provider, adopter);
}

function wrap(provider: Provider, adopter: Adopter): void {
  provider.metatype = new Proxy(provider.metatype as (...args: unknown[]) => unknown, {
    async apply(factory, self, args) {
      const instance: unknown = await Reflect.apply(factory, self, args);
      adopter.adopt(instance);
      return instance;
    },
  });
}
