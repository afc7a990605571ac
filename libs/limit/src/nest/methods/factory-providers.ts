import { Scope } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import type { Subscription } from 'rxjs';
import { wrappersOf } from '../discovery.js';
import { protectedClassLoaded$ } from './app-link.js';
import type { MethodBinder } from './method-binder.js';

// Nest injects nothing into what `useFactory` and `useValue` give, so those instances are sought out.

type Provider = ReturnType<typeof wrappersOf>[number];

const factoriesAndValuesIn = (modules: ModulesContainer): Provider[] =>
  wrappersOf(modules).filter(({ metatype, inject, isAlias }) => !isAlias && (inject || !metatype));

function adoptFrom(provider: Provider, binder: MethodBinder): void {
  for (const host of [provider, ...provider.getStaticTransientInstances()]) binder.adopt(host?.instance);
}

/** Protects the instances that Nest holds by now. Throws if their decorators are bad. */
export function adoptInstances(modules: ModulesContainer, binder: MethodBinder): void {
  for (const provider of factoriesAndValuesIn(modules)) adoptFrom(provider, binder);
}

/**
 * Protects what the factories give from now on. A singleton is read once Nest has it. Nest keeps no list of what it
 * makes for each request or consumer, so only those factories are wrapped, and only if some class has our decorators.
 */
export function watchFactories(modules: ModulesContainer, binder: MethodBinder): Subscription {
  return protectedClassLoaded$.subscribe(() => {
    for (const provider of factoriesAndValuesIn(modules)) {
      // A bad decorator has nobody to throw at here, and is met again at `init()`.
      if (provider.inject) watch(provider, binder).catch(() => {});
    }
  });
}

async function watch(provider: Provider, binder: MethodBinder): Promise<void> {
  const { scope, settlementSignal } = provider;
  const maybeSingleton = scope !== Scope.REQUEST && scope !== Scope.TRANSIENT && settlementSignal;
  if (!maybeSingleton) wrap(provider, binder);
  await settlementSignal?.asPromise();
  // It may depend on a request-scoped provider. Nest remembers its first answer, so it must not be asked any earlier.
  if (maybeSingleton && !provider.isDependencyTreeStatic()) wrap(provider, binder);
  adoptFrom(provider, binder);
}

function wrap(provider: Provider, binder: MethodBinder): void {
  provider.metatype = new Proxy(provider.metatype as (...args: unknown[]) => unknown, {
    async apply(factory, self, args) {
      const instance: unknown = await Reflect.apply(factory, self, args);
      binder.adopt(instance);
      return instance;
    },
  });
}
