// The interceptors, deadlines and fallbacks that Nest will pass over.
import type { Type } from '@nestjs/common';
import { show } from '../../log.js';
import { deadlineOn } from '../context/deadline.decorator.js';
import { isAssumedCovered } from '../decorating.js';
import { boundOn, type Handler, kindOf, labelOf, methodsOf } from '../discovery.js';
import { mayBeForeignHandler, resParameterOf } from '../internals/metadata.js';
import { interceptorScopesOf } from '../methods/handler-breakers.js';
import { specsIn } from '../methods/method-spec.js';
import type { Finding, Site, Survey } from './survey.js';

const isIntercepted = (target: Handler): boolean =>
  interceptorScopesOf(boundOn('interceptors', target)).length > 0;

/** Each place in a class that has a decorator, and the methods that it stands for there. */
function placesWith(isDecorated: (target: Handler) => boolean, type: Type): [string, Handler[]][] {
  const methods = methodsOf(type);
  return [type, ...methods]
    .filter(isDecorated)
    .map((target) => (target === type ? [type.name, methods] : [labelOf(type, target), [target]]));
}

export const idleInterceptors = (type: Type): Finding[] =>
  placesWith(isIntercepted, type)
    .filter(([, methods]) => !methods.some(kindOf) && !isAssumedCovered(type, ...methods))
    .map(([label, methods]) => ({
      text:
        `${show(label)} has a CircuitBreakerInterceptor, which Nest runs only on handlers. ` +
        "To protect a service's method, use @CircuitBreaker; if it is another library's handler, add @AssumeCovered()",
      isCertain: !methods.some((method) => mayBeForeignHandler(type, method)),
    }));

export const idleDeadlines = (type: Type): Finding[] =>
  placesWith((target) => deadlineOn(Object, target) !== undefined, type)
    .filter(([, methods]) => methods.map(kindOf).every((kind) => !kind || kind === 'field'))
    .map(([label]) => ({
      text:
        `@Deadline does nothing on ${show(label)}, unless another library calls it as a handler. ` +
        'A service and a field resolver inherit the deadline of their request, and @CircuitBreaker has the option deadline',
    }));

export function interceptorOnField(site: Site, { reach }: Survey): Finding | undefined {
  const isUnreached =
    site.kind === 'field' && site.served === 'yes' && !reach.runsOnFields(site.type, 'interceptors');
  if (!isUnreached || !isIntercepted(site.handler) || site.isAssumed) return undefined;
  const text =
    `${show(site.route.name)} has a CircuitBreakerInterceptor, but Nest runs no interceptor on a field resolver. ` +
    "Use @CircuitBreaker, or add 'interceptors' to fieldResolverEnhancers; if it is covered in another way, add @AssumeCovered()";
  return { text, isCertain: true };
}

/** A fallback whose body neither calls nor throws anything cannot answer the client. */
const onlyReturns = (fallback: unknown): boolean =>
  !/\b(throw|await|native code)\b|[\w$.)\]]\s*\(/.test(String(fallback).replace(/^.*?(\)|=>)/s, ''));

/** The routes of a class whose fallback's value Nest will not send. */
export function lostFallbacks(type: Type): Finding[] {
  return specsIn(type).flatMap(({ prototype, key, breakers, paces }) => {
    const handler: Handler = Reflect.get(prototype, key);
    const response = kindOf(handler) === 'route' ? resParameterOf(prototype, key) : undefined;
    const fallbacks = [...breakers, ...paces].flatMap(({ options }) => {
      const { fallback } = Object(options);
      return (typeof fallback === 'string' ? type.prototype[fallback.trim()] : fallback) ?? [];
    });
    if (!response || response.isPassthrough || fallbacks.length === 0 || isAssumedCovered(type, handler))
      return [];
    const text =
      `${show(`${type.name}.${String(key)}`)} has a fallback and a @Res() without passthrough, so Nest does not send what the fallback returns, ` +
      'and the client hangs. Use @Res({ passthrough: true }); if the fallback writes the response itself, add @AssumeCovered()';
    return { text, isCertain: fallbacks.some(onlyReturns) };
  });
}
