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

/** The breakers that interceptors put around one handler. */
interface Intercepted {
  readonly breakerFor: (scope: InterceptorScope) => BreakerCore | undefined;
  /** Those of the interceptors on the handler and its class. */
  readonly locals: BreakerCore[];
}

/** Finds them for the handlers of one app. */
export class HandlerBreakers extends MemberCache<Handler, Intercepted> {
  constructor(
    readonly runtime: Runtime,
    registry: BreakerRegistry,
    names: Names,
  ) {
    super((type, handler) => {
      const scopes = interceptorScopesOf(boundOn('interceptors', type, handler));
      const isLeftAlone =
        specsOn(type, handler).some(({ breakers }) => breakers.length > 0) || isExempt(type);
      const hasNamed = scopes.some(({ name }) => name !== undefined);
      let own: BreakerCore | undefined;

      function breakerFor({ name }: InterceptorScope): BreakerCore | undefined {
        if (isLeftAlone) return undefined;
        if (name !== undefined) return registry.core(name);
        return hasNamed ? undefined : (own ??= registry.declare(names.claim(labelOf(type, handler))));
      }

      return { breakerFor, locals: scopes.flatMap((scope) => breakerFor(scope) ?? []) };
    });
  }

  /** Makes the breakers before any request does, so that they can be looked up, and replicas name them alike. */
  declare(classes: readonly Type[], globalScopes: readonly InterceptorScope[]): void {
    for (const type of classes) {
      for (const handler of methodsOf(type).filter(kindOf)) {
        const { breakerFor } = this.get(type, handler);
        // Nest runs no global interceptor on a field resolver unless it is told to.
        if (kindOf(handler) !== 'field') globalScopes.forEach(breakerFor);
      }
    }
  }
}
