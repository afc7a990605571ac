import type { Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { type Handler, lineageOf } from '../discovery.js';
import { type GuardScope, scopesOf } from '../guard/guard-scope.js';
import { Throttle } from '../guard/throttle.guard.js';
import { typesOf } from '../internals/container.js';
import { ingredientsIn, replacedIn } from '../internals/dependencies.js';
import { enhancersOn } from '../internals/metadata.js';
import { isAssumedCovered } from '../decorating.js';

/** A `Throttle` that a guard is, wraps or stands in for. */
export interface Cover {
  readonly scope: GuardScope;
  /** Whether it is known to do what a `Throttle` does, and nothing else. */
  readonly isPlain: boolean;
}

const ASSUMED: Cover = { scope: {}, isPlain: false };

const isFunction = (value: unknown): boolean => typeof value === 'function';

export const guardsOn = (type: Type, handler: Handler): object[] =>
  [type, handler].flatMap((target) => enhancersOn('guards', target));

/** Finds the `Throttle`s behind an app's guards. */
export class Covers {
  private readonly known = new Map<unknown, Cover[]>();
  private readonly ingredientsOf: (start: unknown[]) => unknown[];
  private readonly replaced: Set<unknown>;

  constructor(modules: ModulesContainer) {
    this.ingredientsOf = ingredientsIn(modules);
    this.replaced = replacedIn(modules);
  }

  /** Those that are bound on a handler or its class. */
  on(type: Type, handler: Handler): Cover[] {
    const bound = this.of(guardsOn(type, handler));
    return isAssumedCovered(type, handler) ? [...bound, ASSUMED] : bound;
  }

  /** Takes classes, instances or tokens. */
  of(guards: readonly object[]): Cover[] {
    return guards.flatMap((guard) => {
      if (!this.known.has(guard)) this.known.set(guard, this.find(guard));
      return this.known.get(guard)!;
    });
  }

  /** Whether a guard that Nest did not make calls another, which it may hold in a closure or a private field. */
  mayHideOne(guard: object): boolean {
    const isOwnMade = typeof guard === 'object' && this.ingredientsOf([guard]).length === 1;
    const code = [...lineageOf(guard.constructor as Type), ...Object.values(guard)].filter(isFunction).join();
    return isOwnMade && /(?<!super)\.canActivate\b/.test(code);
  }

  private find(guard: object): Cover[] {
    const [type] = typesOf([guard]);
    const [scope] = scopesOf([type]);
    if (scope) {
      const isOwn = type.prototype.canActivate !== Throttle.prototype.canActivate || this.replaced.has(type);
      return [{ scope, isPlain: !isOwn }];
    }
    // A guard that was made with `new` holds what it wraps in a field.
    const held = typesOf(
      Object.values(guard)
        .flat()
        .filter((field) => field?.canActivate),
    );
    const parts = this.ingredientsOf([guard, type, ...held]).filter(
      (part) => typeof part === 'function',
    ) as Type[];
    const wrapped = scopesOf(parts).map((scope) => ({ scope, isPlain: false }));
    return isAssumedCovered(...parts) ? [...wrapped, ASSUMED] : wrapped;
  }
}
