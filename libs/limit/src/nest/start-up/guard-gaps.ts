import type { Type } from '@nestjs/common';
import type { Limit } from '../../limits/limit.js';
import { show } from '../../log.js';
import { boundOn, type Handler, kindOf, methodsOf } from '../discovery.js';
import { globalsReach, type Reach } from '../guard/coverage.js';
import { scopesOf } from '../guard/guard-scope.js';
import { wishesOn } from '../guard/rate-limit.decorator.js';
import type { Route } from '../guard/route.js';
import { isGateway, mayBeForeignHandler } from '../internals/metadata.js';
import { isAssumedCovered } from '../decorating.js';
import type { Cover } from './covers.js';
import { certain, type Finding, possible } from './findings.js';
import type { Served } from './serving.js';

/** A method that somebody may expect to be limited. */
export interface Site {
  readonly type: Type;
  readonly handler: Handler;
  readonly route: Route;
  /** The guards on the handler and its class. */
  readonly covers: readonly Cover[];
  readonly mayHideCover: boolean;
  readonly served: Served;
}

/** All that start-up can see of an app's guards. */
export interface Survey {
  readonly sites: readonly Site[];
  readonly globals: readonly Cover[];
  /** Each limit of a `@ConnectionLimit` that clients meet, and its gateway's name. */
  readonly entrances: readonly { readonly limit: Limit; readonly place: string }[];
  readonly reach: Reach;
  /** Whether some environment has a limit that a bare `Throttle` applies unasked. */
  readonly mayHaveDefault: boolean;
}

const BIND_IT = 'add @UseGuards(Throttle)';
const OR_ASSUME = 'If it is covered in a way that start-up cannot see, add @AssumeCovered()';

const appliesAny = ({ route }: Site, covers: readonly Cover[]): boolean =>
  covers.some(({ scope }) => route.choicesFor(scope).length > 0);

const appliesWishes = ({ route }: Site, covers: readonly Cover[]): boolean =>
  route.wishes.every(
    ({ limit }) =>
      route.skips(limit as string) ||
      covers.some(({ scope: { only } }) => !only || only.includes(limit as string)),
  );

/** The handlers that look limited and are not. */
export function guardGaps(survey: Survey): Finding[] {
  const gaps = survey.sites.flatMap((site) => {
    const { type, handler, route, served } = site;
    if (served === 'no' || route.isSkipped || isAssumedCovered(type, handler)) return [];
    const gap = gapAt(site, survey);
    if (!gap) return [];
    const text = `${show(route.name)} ${gap.text}. ${OR_ASSUME}`;
    return certain(text, gap.isCertain && (served === 'yes' || !kindOf(handler)));
  });
  return [...gaps, ...idleGlobalGuard(survey)];
}

function gapAt(site: Site, survey: Survey): Finding | undefined {
  const { handler, route, covers } = site;
  const { reach, globals } = survey;
  const kind = kindOf(handler);
  if (!kind) return unknownHandler(site);
  if (kind === 'field' && !reach.guardsFields) return unguardedField(site);

  const applies = route.wishes.length > 0 ? appliesWishes : appliesAny;
  const areGlobalsSure = globalsReach(handler, reach);
  if (applies(site, areGlobalsSure ? [...covers, ...globals] : covers)) {
    return kind === 'field' && route.isIntercepted && !reach.interceptsFields
      ? possible(
          "holds its slots only until the HTTP response ends, as Nest runs no interceptor on a field resolver. Add 'interceptors' to fieldResolverEnhancers",
        )
      : undefined;
  }
  const reliesOnGlobals = applies(site, [...covers, ...globals]);
  if (reliesOnGlobals && kind === 'gateway')
    return certain(`is not limited: this version of Nest runs no global guard on a gateway, so ${BIND_IT}`);
  if (route.wishes.length === 0) return idleGuard(site, survey);
  return reliesOnGlobals
    ? possible(
        `is limited only if its microservice is connected with inheritAppConfig. To be sure, ${BIND_IT}`,
      )
    : certain(`has a @RateLimit that no Throttle applies: ${BIND_IT}`, !site.mayHideCover);
}

function unknownHandler(site: Site): Finding | undefined {
  if (isGateway(site.type) && site.handler.name === 'handleConnection')
    return certain(
      'has a @RateLimit, but Nest runs no guard on a connection. Put @ConnectionLimit on the class',
    );
  const mayBeHandler = mayBeForeignHandler(site.type, site.handler);
  const isGuarded = appliesWishes(site, site.covers);
  if (isGuarded && mayBeHandler) return undefined;
  const advice = `To limit a service, use @Pace${isGuarded ? '' : `; if it is a handler, ${BIND_IT}`}`;
  return certain(`has a @RateLimit, but is not known as a handler. ${advice}`, !isGuarded && !mayBeHandler);
}

function unguardedField({ type, handler, route }: Site): Finding | undefined {
  const isAskedHere = wishesOn(handler).length > 0 || scopesOf(boundOn('guards', handler)).length > 0;
  if (!isAskedHere && route.wishes.length === 0) return undefined;
  // What is on the class may be there for its queries.
  const hasQueries = methodsOf(type).some((method) => kindOf(method) === 'resolver');
  return certain(
    "is not limited: Nest runs no guard on a field resolver. Set fieldResolverEnhancers: ['guards']",
    isAskedHere || !hasQueries,
  );
}

function idleGuard({ type, handler, route, covers }: Site, survey: Survey): Finding | undefined {
  if (route.hasSkips || route.scopes.length === 0 || !covers.every(({ isPlain }) => isPlain))
    return undefined;
  // A guard on the class may be there for its other handlers.
  const servesOthers =
    scopesOf(boundOn('guards', handler)).length === 0 &&
    survey.sites.some((other) => other.type === type && appliesAny(other, other.covers));
  return certain(
    "is not limited: its Throttle has no limit to apply. Add @RateLimit or @SkipRateLimit(), or a limit named 'default'",
    !servesOthers && !survey.mayHaveDefault,
  );
}

function idleGlobalGuard({ sites, globals, mayHaveDefault }: Survey): Finding[] {
  const exposed = sites.filter(
    ({ type, handler, route, served }) =>
      served !== 'no' && !route.hasSkips && !isAssumedCovered(type, handler),
  );
  const isIdle =
    globals.length > 0 &&
    globals.every(({ isPlain }) => isPlain) &&
    exposed.length > 0 &&
    !sites.some((site) => appliesAny(site, globals));
  const text =
    "The global Throttle has no limit to apply. Name a limit 'default', give limits always: true, or add @RateLimit to handlers. " +
    'If they are covered in another way, add @AssumeCovered() to them';
  return isIdle ? [certain(text, !mayHaveDefault && exposed.some(({ served }) => served === 'yes'))] : [];
}
