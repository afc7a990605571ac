import { type CanActivate, type ExecutionContext, Inject, SetMetadata, type Type } from '@nestjs/common';
import { variantsOf } from '../decorating.js';
import { ROUTES } from '../tokens.js';
import { GUARD_SCOPE, type GuardScope, scopesOf } from './coverage.js';
import { GuardedRequest } from './guarded-request.js';
import { Routes } from './routes.js';

/** The guard, for `@UseGuards(Throttle)`. Applies the handler's `@RateLimit`, else its class's, else the limit named `default`. */
@SetMetadata(GUARD_SCOPE, {})
export class Throttle implements CanActivate {
  readonly #routes: Routes;
  readonly #scope: GuardScope;

  /** @internal */
  constructor(@Inject(ROUTES) routes: Routes) {
    if (!routes) {
      throw new Error(
        'Nest must make the guard: bind the class, or pass app.get(Throttle) in place of new Throttle()',
      );
    }
    this.#routes = routes;
    [this.#scope] = scopesOf([new.target]);
  }

  /** A guard for just these limits, so that some can come before authentication and others after it. */
  static for(...names: [string, ...string[]]): Type<Throttle> {
    return namedThrottle(names, { only: names });
  }

  /** Called by Nest. A refusal is thrown. */
  canActivate(context: ExecutionContext): boolean | Promise<boolean> {
    const routes = this.#routes;
    const route = routes.get(context.getClass(), context.getHandler());
    return !routes.runtime.enabled || new GuardedRequest(routes, route, context).pass(this.#scope);
  }
}

const namedThrottle = variantsOf(Throttle, GUARD_SCOPE);
