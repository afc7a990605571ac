// The handlers that look limited and are not.
import { declaredIn } from '../../config/problems.js';
import { show } from '../../log.js';
import { connectionLimitsOn } from '../connections/connection-limit.decorator.js';
import { boundOn, type Handler, kindOf, methodsOf } from '../discovery.js';
import { globalsReach, scopesOf } from '../guard/coverage.js';
import { wishesOn } from '../guard/rate-limit.decorator.js';
import { isGateway, mayBeForeignHandler } from '../internals/metadata.js';
import type { Cover } from './covers.js';
import type { Finding, Site, Survey } from './survey.js';

const BIND_IT = 'add @UseGuards(Throttle)';

const hasOwnThrottle = (handler: Handler): boolean => scopesOf(boundOn('guards', handler)).length > 0;

const appliesAny = ({ route }: Site, covers: readonly Cover[]): boolean =>
  covers.some(({ scope }) => route.choicesFor(scope).length > 0);

const mayApply = (covers: readonly Cover[], name: string): boolean =>
  covers.some(({ scope }) => scope.only?.includes(name) ?? true);

const appliesWishes = ({ route }: Site, covers: readonly Cover[]): boolean =>
  route.wishes.every(({ limit }) => route.skips(limit as string) || mayApply(covers, limit as string));

/** The names of the limits that a bare `Throttle` applies unasked. */
const unaskedIn = (limits: Record<string, { always?: unknown }> = {}): string[] =>
  declaredIn(limits).filter((name) => name === 'default' || limits[name].always);

const mayHaveDefault = ({ configuration }: Survey): boolean =>
  [...configuration.listed.values()].some(({ limits }) => unaskedIn(limits).length > 0);

export function guardGap(site: Site, survey: Survey): Finding | undefined {
  const { kind, route, served } = site;
  if (served === 'no' || route.isSkipped || site.isAssumed) return undefined;
  const gap = kind ? handlerGap(site, survey) : unknownHandler(site);
  if (!gap) return undefined;
  return {
    text: `${show(route.name)} ${gap.text}. If it is covered in a way that start-up cannot see, add @AssumeCovered()`,
    isCertain: gap.isCertain && (served === 'yes' || !kind),
  };
}

function handlerGap(site: Site, survey: Survey): Finding | undefined {
  const { type, handler, kind, route } = site;
  const { reach, covers } = survey;
  if (kind === 'field' && !reach.runsOnFields(type, 'guards')) return unguardedField(site);

  const applies = route.wishes.length > 0 ? appliesWishes : appliesAny;
  const appliesWithGlobals = applies(site, [...site.covers, ...covers.global]);
  if (globalsReach(handler, reach) ? appliesWithGlobals : applies(site, site.covers)) {
    const text =
      "holds its slots only until the HTTP response ends, as Nest runs no interceptor on a field resolver. Add 'interceptors' to fieldResolverEnhancers";
    const needsOne = kind === 'field' && route.isIntercepted;
    return needsOne && !reach.runsOnFields(type, 'interceptors') ? { text } : undefined;
  }
  if (appliesWithGlobals && kind === 'gateway') {
    const text = `is not limited: this version of Nest runs no global guard on a gateway, so ${BIND_IT}`;
    return { text, isCertain: true };
  }
  if (route.wishes.length === 0) return idleGuard(site, survey);
  if (appliesWithGlobals) {
    const text = `is limited only if its microservice is connected with inheritAppConfig, after any useGlobalGuards(). To be sure, ${BIND_IT}`;
    return { text };
  }
  const text = `has a @RateLimit that no Throttle applies: ${BIND_IT}`;
  return { text, isCertain: !covers.mayBeHidden(type, handler) };
}

function unknownHandler(site: Site): Finding | undefined {
  if (isGateway(site.type) && site.handler.name === 'handleConnection') {
    const text =
      'has a @RateLimit, but Nest runs no guard on a connection. Put @ConnectionLimit on the class';
    return { text, isCertain: true };
  }
  const text = 'has a @RateLimit, but is not known as a handler. To limit a service, use @Pace';
  const mayBeHandler = mayBeForeignHandler(site.type, site.handler);
  if (appliesWishes(site, site.covers)) return mayBeHandler ? undefined : { text };
  return { text: `${text}; if it is a handler, ${BIND_IT}`, isCertain: !mayBeHandler };
}

function unguardedField({ type, handler, route }: Site): Finding | undefined {
  const isAskedHere = wishesOn(handler).length > 0 || hasOwnThrottle(handler);
  if (!isAskedHere && route.wishes.length === 0) return undefined;
  const text =
    "is not limited: Nest runs no guard on a field resolver. Set fieldResolverEnhancers: ['guards']";
  // What is on the class may be there for its queries.
  return { text, isCertain: isAskedHere || !methodsOf(type).map(kindOf).includes('resolver') };
}

function idleGuard({ type, handler, route, covers }: Site, survey: Survey): Finding | undefined {
  if (route.hasSkips || route.scopes.length === 0 || covers.some(({ isPlain }) => !isPlain)) return undefined;
  // A guard on the class may be there for its other handlers.
  const servesOthers = survey.sites.some((other) => other.type === type && appliesAny(other, other.covers));
  return {
    text: "is not limited: its Throttle has no limit to apply. Add @RateLimit or @SkipRateLimit(), or a limit named 'default'",
    isCertain: (hasOwnThrottle(handler) || !servesOthers) && !mayHaveDefault(survey),
  };
}

export function idleGlobalGuard(survey: Survey): Finding | undefined {
  const { sites, covers } = survey;
  const exposed = sites.filter(
    ({ served, route, isAssumed }) => served !== 'no' && !route.hasSkips && !isAssumed,
  );
  const arePlain = covers.global.length > 0 && covers.global.every(({ isPlain }) => isPlain);
  if (!arePlain || exposed.length === 0 || sites.some((site) => appliesAny(site, covers.global)))
    return undefined;
  const text =
    "The global Throttle has no limit to apply. Name a limit 'default', give limits always: true, or add @RateLimit to handlers. " +
    'If they are covered in another way, add @AssumeCovered() to them';
  return { text, isCertain: !mayHaveDefault(survey) && exposed.some(({ served }) => served === 'yes') };
}

/** The limits that a bare `Throttle` would apply unasked, in an app that has none. */
export function unappliedLimits({ configuration, classes, covers }: Survey): Finding[] {
  const bound = classes.flatMap((type) => methodsOf(type).flatMap((method) => covers.on(type, method)));
  const atHandshakes = classes.flatMap((type) => connectionLimitsOn(type) ?? []);
  return unaskedIn(configuration.settings.limits)
    .filter((name) => !mayApply([...covers.global, ...bound], name) && !atHandshakes.includes(name))
    .map((name) => ({
      text:
        `No Throttle applies the limit ${show(name)}, so it limits no request. Unless it is meant for RateLimiters, ` +
        'add the provider { provide: APP_GUARD, useClass: Throttle }, or @UseGuards(Throttle)',
    }));
}
