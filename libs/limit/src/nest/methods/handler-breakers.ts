import type { Type } from '@nestjs/common';
import type { BreakerCore } from '../../breakers/breaker-core.js';
import type { BreakerRegistry } from '../../breakers/breaker-registry.js';
import type { Runtime } from '../../runtime.js';
import { boundOn, type Handler, kindOf, labelOf, MemberCache, methodsOf, type Names } from '../discovery.js';
import { isExempt } from '../decorating.js';
import { specsOn } from './method-spec.js';

/** The breaker that an interceptor uses: the one named in `.for`, or each handler's own. */
export interface InterceptorScope {
  readonly name?: string;
}

export const INTERCEPTOR_SCOPE = Symbol('CircuitBreakerInterceptor');

/** The scopes of those among the classes that are a `CircuitBreakerInterceptor`. */
export const interceptorScopesOf = (types: readonly Type[]): InterceptorScope[] =>
  types.flatMap((type) => Reflect.getMetadata(INTERCEPTOR_SCOPE, type) ?? []);

type Finder = (scope: InterceptorScope) => BreakerCore | undefined;

/** Finds the breaker that an interceptor puts around a handler of one app. */
export class HandlerBreakers {
  private readonly finders = new MemberCache((type, handler: Handler) => this.finderFor(type, handler));
  private readonly locals = new MemberCache((type, handler: Handler) =>
    localScopes(type, handler).flatMap((scope) => this.get(type, handler, scope) ?? []),
  );

  constructor(
    readonly runtime: Runtime,
    private readonly registry: BreakerRegistry,
    private readonly names: Names,
  ) {}

  get(type: Type, handler: Handler, scope: InterceptorScope): BreakerCore | undefined {
    return this.finders.get(type, handler)(scope);
  }

  /** The breakers of the interceptors on the handler and its class. */
  localTo(type: Type, handler: Handler): BreakerCore[] {
    return this.locals.get(type, handler);
  }

  /** Makes the breakers before any request does, so that they can be looked up, and replicas name them alike. */
  declare(classes: readonly Type[], globalScopes: readonly InterceptorScope[]): void {
    for (const type of classes) {
      for (const handler of methodsOf(type).filter(kindOf)) {
        // Nest runs no global interceptor on a field resolver unless it is told to.
        const scopes = kindOf(handler) === 'field' ? [] : globalScopes;
        for (const scope of [...scopes, ...localScopes(type, handler)]) this.get(type, handler, scope);
      }
    }
  }

  private finderFor(type: Type, handler: Handler): Finder {
    if (specsOn(type, handler).some(({ breakers }) => breakers.length > 0) || isExempt(type))
      return () => undefined;
    const hasNamed = localScopes(type, handler).some(({ name }) => name !== undefined);
    let own: BreakerCore | undefined;
    return ({ name }) => {
      if (name !== undefined) return this.registry.core(name);
      return hasNamed ? undefined : (own ??= this.registry.declare(this.names.claim(labelOf(type, handler))));
    };
  }
}

const localScopes = (type: Type, handler: Handler): InterceptorScope[] =>
  interceptorScopesOf(boundOn('interceptors', type, handler));
