import { Inject, Optional } from '@nestjs/common';
import { setImmediate } from 'node:timers/promises';
import { ReplaySubject } from 'rxjs';
import type { MethodBinder } from './method-binder.js';

/** The token, and the property, through which Nest hands an instance its `AppLink`. */
export const LINK = Symbol('LimitModule');

/** Leads instances to their app's binder. It needs no options, as those may come from a protected provider. */
export class AppLink {
  private binder: MethodBinder | undefined;
  private readonly early: unknown[] = [];
  private onConnected: (() => void) | undefined;

  adopt(instance: unknown): void {
    if (this.binder) this.binder.adopt(instance);
    else this.early.push(instance);
  }

  connect(binder: MethodBinder): void {
    this.binder = binder;
    this.onConnected?.();
    for (const instance of this.early.splice(0)) binder.adopt(instance);
  }

  /**
   * Holds protected providers back, so that a factory which calls one finds it protected. For one turn of the
   * event loop at most: options that take longer may be waiting for that very provider.
   */
  async whenConnected(): Promise<this> {
    if (!this.binder) await Promise.race([new Promise<void>((r) => (this.onConnected = r)), setImmediate()]);
    return this;
  }
}

/** Emits once the process has loaded a class with a protected method. Until then no provider can give one. */
export const protectedClassLoaded$ = new ReplaySubject<void>(1);

/** Has Nest inject the link into a class. Unlike a search for instances, that reaches every scope and lazy modules. */
export function askForLink(prototype: object): void {
  if (LINK in prototype) return;
  Inject(LINK)(prototype, LINK);
  Optional()(prototype, LINK);
  Object.defineProperty(prototype, LINK, {
    set(link: unknown) {
      // With no `LimitModule`, `useMocker()` offers a mock.
      if (link instanceof AppLink) link.adopt(this);
    },
  });
  protectedClassLoaded$.next();
  protectedClassLoaded$.complete();
}
