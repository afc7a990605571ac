import type { Type } from '@nestjs/common';
import { show } from '../../log.js';
import { boundOn, type Handler, kindOf, labelOf, methodsOf } from '../discovery.js';
import { mayBeForeignHandler, resParameterOf } from '../internals/metadata.js';
import { interceptorScopesOf } from '../methods/handler-breakers.js';
import { specsIn } from '../methods/method-spec.js';
import { isAssumedCovered } from '../decorating.js';
import { certain, type Finding } from './findings.js';
import type { Survey } from './guard-gaps.js';

const isIntercepted = (target: Type | Handler): boolean =>
  interceptorScopesOf(boundOn('interceptors', target)).length > 0;

/** The `CircuitBreakerInterceptor`s on a class that Nest will never run. */
export function idleInterceptors(type: Type): Finding[] {
  const methods = methodsOf(type);
  if (isAssumedCovered(type)) return [];
  const idle = (label: string, candidates: Handler[]): Finding[] => {
    if (candidates.some((method) => kindOf(method) || isAssumedCovered(method))) return [];
    const text =
      `${show(label)} has a CircuitBreakerInterceptor, which Nest runs only on handlers. ` +
      "To protect a service's method, use @CircuitBreaker; if it is another library's handler, add @AssumeCovered()";
    return [certain(text, !candidates.some((method) => mayBeForeignHandler(type, method)))];
  };
  return [
    ...(isIntercepted(type) ? idle(type.name, methods) : []),
    ...methods.filter(isIntercepted).flatMap((method) => idle(labelOf(type, method), [method])),
  ];
}

/** Those on field resolvers, where Nest runs none unless it is told to. */
export function unreachedInterceptors({ sites, reach }: Survey): Finding[] {
  return sites
    .filter(
      ({ handler, served }) => kindOf(handler) === 'field' && served === 'yes' && !reach.interceptsFields,
    )
    .filter(({ type, handler }) => isIntercepted(handler) && !isAssumedCovered(type, handler))
    .map(({ route }) =>
      certain(
        `${show(route.name)} has a CircuitBreakerInterceptor, but Nest runs no interceptor on a field resolver. ` +
          "Use @CircuitBreaker, or add 'interceptors' to fieldResolverEnhancers; if it is covered in another way, add @AssumeCovered()",
      ),
    );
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
    return certain(text, fallbacks.some(onlyReturns));
  });
}
