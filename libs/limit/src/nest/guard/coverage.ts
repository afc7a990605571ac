import type { Type } from '@nestjs/common';
import { boundOn, type Handler, kindOf, methodsOf } from '../discovery.js';
import { type GuardScope, scopesOf } from './guard-scope.js';
import { wishesOn } from './rate-limit.decorator.js';
import type { Route } from './route.js';

/** Which guards Nest runs where, in this app and this version of Nest. */
export interface Reach {
  readonly globalScopes: readonly GuardScope[];
  readonly guardsFields: boolean;
  readonly interceptsFields: boolean;
  readonly globalsReachGateways: boolean;
  /** An HTTP app, whose microservices may each have a configuration of their own. */
  readonly isHybrid: boolean;
}

const BIND_IT = 'add @UseGuards(Throttle)';

/** The methods of a class that somebody may expect to be limited. */
export function handlersOf(type: Type): Handler[] {
  const methods = methodsOf(type);
  const handlers = methods.filter((method) => kindOf(method) || wishesOn(method).length > 0);
  return handlers.length === 0 && wishesOn(type).length > 0 ? methods : handlers;
}

/** The global guards that are sure to run before a handler. */
export const globalScopesAt = (handler: Handler, reach: Reach): readonly GuardScope[] =>
  doubtOfGlobals(handler, reach) ? [] : reach.globalScopes;

/** Why a handler that looks limited is not. */
export function gapOf(route: Route, handler: Handler, reach: Reach): string | undefined {
  const { wishes, scopes } = route;
  if (route.isSkipped) return undefined;
  if (kindOf(handler) === 'field' && !reach.guardsFields) {
    // A guard on the class is there for its queries.
    return wishes.length > 0 || scopesOf(boundOn('guards', handler)).length > 0
      ? "is not limited: Nest runs no guard on a field resolver. Set fieldResolverEnhancers: ['guards']"
      : undefined;
  }
  if (wishes.length === 0) {
    const guards = [...scopes, ...globalScopesAt(handler, reach)];
    if (appliesAny(route, guards)) return undefined;
    if (kindOf(handler) === 'gateway' && appliesAny(route, reach.globalScopes))
      return doubtOfGlobals(handler, reach);
    return scopes.length > 0 && !route.hasSkips
      ? "is not limited: its Throttle has no limit to apply. Add @RateLimit, or a limit named 'default'"
      : undefined;
  }

  const areAppliedBy = (guards: readonly GuardScope[]): boolean =>
    wishes.every(
      ({ limit }) =>
        route.skips(limit as string) || guards.some(({ only }) => !only || only.includes(limit as string)),
    );
  if (areAppliedBy(scopes)) return undefined;
  if (!kindOf(handler) || areAppliedBy([...scopes, ...reach.globalScopes]))
    return doubtOfGlobals(handler, reach);
  return `has a @RateLimit that no Throttle applies: ${BIND_IT}`;
}

/** A warning for an app whose global guards limit no handler at all, though some handler has not opted out. */
export function idleGuardWarning(routes: readonly Route[], { globalScopes }: Reach): string | undefined {
  const isIdle =
    globalScopes.length > 0 &&
    routes.some((route) => !route.hasSkips) &&
    !routes.some((route) => appliesAny(route, globalScopes));
  return isIdle
    ? "The global Throttle has no limit to apply. Name a limit 'default', give limits always: true, or add @RateLimit to handlers"
    : undefined;
}

const appliesAny = (route: Route, guards: readonly GuardScope[]): boolean =>
  guards.some((scope) => route.choicesFor(scope).length > 0);

function doubtOfGlobals(handler: Handler, reach: Reach): string | undefined {
  const kind = kindOf(handler);
  if (kind === 'gateway' && !reach.globalsReachGateways) {
    return `is not limited: this version of Nest runs no global guard on a gateway, so ${BIND_IT}`;
  }
  if (kind === 'microservice' && reach.isHybrid) {
    return `is limited only if its microservice is connected with inheritAppConfig. To be sure, ${BIND_IT}`;
  }
  if (kind) return undefined;
  return `has a @RateLimit, but is not known as a handler. To limit a service, use @Pace; if it is a handler, ${BIND_IT}`;
}
