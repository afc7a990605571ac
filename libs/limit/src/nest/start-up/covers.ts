import type { Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { isAssumedCovered } from '../decorating.js';
import { type Handler, lineageOf } from '../discovery.js';
import { type GuardScope, scopesOf } from '../guard/coverage.js';
import { Throttle } from '../guard/throttle.guard.js';
import { typesOf } from '../internals/container.js';
import { ingredientsIn, replacedIn } from '../internals/dependencies.js';
import { enhancersOn } from '../internals/metadata.js';

/** A `Throttle` that a guard is, wraps or stands in for. */
export interface Cover {
  readonly scope: GuardScope;
  /** Whether it is known to do what a `Throttle` does, and nothing else. */
  readonly isPlain: boolean;
}

/** Stands for `@AssumeCovered()`. */
export const ASSUMED: Cover = { scope: {}, isPlain: false };

const isFunction = (value: unknown): value is Type => typeof value === 'function';

const guardsOn = (type: Type, handler: Handler): object[] =>
  [type, handler].flatMap((target) => enhancersOn('guards', target));

/** Finds the `Throttle`s behind an app's guards, which may be bound as classes, instances or tokens. */
export class Covers {
  readonly global: readonly Cover[];
  private readonly ingredientsOf: (start: unknown[]) => unknown[];
  private readonly replaced: Set<unknown>;

  constructor(
    modules: ModulesContainer,
    private readonly globalGuards: readonly object[],
  ) {
    this.ingredientsOf = ingredientsIn(modules);
    this.replaced = replacedIn(modules);
    this.global = globalGuards.flatMap((guard) => this.find(guard));
  }

  /** Those that are bound on a handler or its class. */
  on(type: Type, handler: Handler): Cover[] {
    const bound = guardsOn(type, handler).flatMap((guard) => this.find(guard));
    return isAssumedCovered(type, handler) ? [...bound, ASSUMED] : bound;
  }

  /** Whether a guard that Nest did not make calls another. Only its source shows one in a closure or a private field. */
  mayBeHidden(type: Type, handler: Handler): boolean {
    return [...this.globalGuards, ...guardsOn(type, handler)].some((guard) => {
      const isOwnMade = typeof guard === 'object' && this.ingredientsOf([guard]).length === 1;
      const parts = [...lineageOf(guard.constructor as Type), ...Object.values(guard)];
      return isOwnMade && /(?<!super)\.canActivate\b/.test(parts.filter(isFunction).join());
    });
  }

  private find(guard: object): Cover[] {
    const [type] = typesOf([guard]);
    const [scope] = scopesOf([type]);
    if (scope) {
      const isOwn = type.prototype.canActivate !== Throttle.prototype.canActivate || this.replaced.has(type);
      return [{ scope, isPlain: !isOwn }];
    }
    // A guard that was made with `new` holds what it wraps in a field.
    const fields = Object.values(guard).flat();
    const held = typesOf(fields.filter((field) => field?.canActivate));
    const parts = this.ingredientsOf([guard, type, ...held]).filter(isFunction);
    const wrapped = scopesOf(parts).map((scope) => ({ scope, isPlain: false }));
    return isAssumedCovered(...parts) ? [...wrapped, ASSUMED] : wrapped;
  }
}
