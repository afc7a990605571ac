import type { ApplicationConfig } from '@nestjs/core';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { overloaded } from '../../shedding/load-group.js';
import { labelOf, type Member } from '../discovery.js';
import type { BeforeBody } from '../internals/before-body.js';
import { enhancersOn } from '../internals/metadata.js';
import { LimitExceptionFilter } from '../limit-exception.filter.js';
import { type HttpResponse, rawOf } from '../transports/http-response.js';
import { http } from '../transports/http.js';
import type { ShedRoute } from './shed-request.js';
import { type Carrier, FORESEEN, SHED, type ShedRequests } from './shed-requests.js';

/** On a handler, the handler itself. Nest copies it to the function that it gives the HTTP server. */
const HANDLER = Symbol('handler');
const BODY_HEADERS = ['content-length', 'transfer-encoding'];

/** The body names no group, so all refusals have the same. */
const REFUSAL = overloaded('').getResponse();
const BODY = JSON.stringify(REFUSAL);
const HEADERS = {
  'content-type': 'application/json; charset=utf-8',
  'content-length': String(BODY.length),
  'retry-after': String(REFUSAL.retryAfter),
};

interface Reply {
  code(status: number): { headers(headers: object): { send(body: string): void } };
}

const hasFilters = ({ type, handler }: Member): boolean =>
  enhancersOn('filters', type).length + enhancersOn('filters', handler).length > 0;

const hasGlobalFilter = (app: ApplicationConfig): boolean =>
  app.getGlobalFilters().some((filter) => !(filter instanceof LimitExceptionFilter)) ||
  app.getGlobalRequestFilters().length > 0;

/**
 * While an app sheds load, refuses an HTTP request that has no chance before its body is read. The client gets what
 * it would from the guard, so a request goes as far as it must for the app's middleware and filters to see it.
 * Call it before Nest registers the routes.
 */
export function refuseEarly(
  requests: ShedRequests,
  app: ApplicationConfig,
  sites: Member[],
): BeforeBody<HttpResponse> {
  /** By handler, and by the name that Nest gives a wrapper with no metadata. A key that several share has none. */
  const known = new Map<unknown, Member | undefined>();
  for (const site of sites) {
    const { type, handler } = site;
    Reflect.defineMetadata(HANDLER, handler, handler);
    for (const key of [handler, labelOf(type, handler)]) known.set(key, known.has(key) ? undefined : site);
  }

  return (head, response, next, findDestination) => {
    const destination = requests.shedder.refusals.reason && findDestination();
    if (!destination) return next();
    const { registered, hasMiddlewareAhead } = destination;
    const site = known.get(Reflect.getMetadata(HANDLER, registered)) ?? known.get(registered.name);
    const route = site && requests.routes.get(site.type, site.handler);
    if (!site || !route?.isForeseeable) return next();

    const request = head as IncomingMessage;
    const needsGuard = hasMiddlewareAhead || hasFilters(site);
    // Fastify would check a missing body against the route's schema.
    if (needsGuard && ('raw' in response || !BODY_HEADERS.some((name) => name in request.headers)))
      return next();

    const foresight = requests.foresee(route, request);
    if (foresight?.isRefused && !needsGuard) {
      if (!hasGlobalFilter(app)) return answer(response);
      return next(http.translate(overloaded(route.group.name), [request, response]));
    }
    (rawOf(response) as Carrier)[FORESEEN] = foresight;
    if (foresight?.isRefused) passOverBody(route, request, rawOf(response));
    next();
  };
}

/** Lets a refused request go on to the guard as if it had no body. */
function passOverBody(route: ShedRoute, request: IncomingMessage, response: ServerResponse & Carrier): void {
  for (const name of BODY_HEADERS) delete request.headers[name];

  // Middleware that misses the body, as a check of a signature does, must not answer in the guard's place.
  const end = response.end.bind(response);
  response.end = ((...args: Parameters<typeof end>) => {
    response.end = end;
    if (response[SHED]) return end(...args);
    route.isForeseeable = false;
    if (response.headersSent) return end(...args);
    response.removeHeader('etag');
    answer(response);
    return response;
  }) as typeof end;
}

/** What Nest would send, at a fraction of the cost. Under overload most requests end here. */
function answer(response: HttpResponse): void {
  if ('raw' in response) (response as unknown as Reply).code(REFUSAL.statusCode).headers(HEADERS).send(BODY);
  else response.writeHead(REFUSAL.statusCode, HEADERS).end(BODY);
}
