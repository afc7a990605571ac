import type { Type } from '@nestjs/common';
import type { AbstractHttpAdapter, ApplicationConfig } from '@nestjs/core';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { TUNING } from '../../adaptive/tuning.js';
import { choiceOf } from '../../config/values.js';
import { OverloadedException } from '../../exceptions.js';
import { PRIORITIES } from '../../context/priority.js';
import { priorityFor } from '../context/callers.js';
import { type Handler, labelOf } from '../discovery.js';
import {
  type BeforeBody,
  type Destination,
  beforeExpressBody,
  beforeFastifyBody,
} from '../internals/before-body.js';
import { enhancersOn } from '../internals/metadata.js';
import { LimitExceptionFilter } from '../limit-exception.filter.js';
import { type HttpResponse, rawOf } from '../transports/http-response.js';
import { http } from '../transports/http.js';
import { fromHead, UNKNOWN } from './from-head.js';
import { type Carrier, FORESEEN, hasReachedGate, type ShedRequests } from './shed-requests.js';
import type { ShedRoute } from './shed-route.js';

/** On a handler, the handler itself. Nest copies it to the function that it gives the HTTP server. */
const HANDLER = Symbol('handler');
const BODY_HEADERS = ['content-length', 'transfer-encoding'];

interface Site {
  readonly type: Type;
  readonly handler: Handler;
}

/** `needsGuard` says that middleware or a filter of the handler's own would miss a refusal from here. */
interface Target {
  readonly route: ShedRoute;
  readonly needsGuard: boolean;
}

const hasFilters = ({ type, handler }: Site): boolean =>
  enhancersOn('filters', type).length + enhancersOn('filters', handler).length > 0;

/**
 * While an app sheds load, refuses an HTTP request that has no chance before its body is read. The client gets what
 * it would from the guard, so a request goes as far as it must for the app's middleware and filters to see it.
 */
export class EarlyRefusal {
  /** By handler, and by the name that Nest gives a wrapper with no metadata. A key that several share has none. */
  private readonly sites = new Map<unknown, Site | undefined>();

  private readonly targets = new Map<Destination, Target | undefined>();

  constructor(
    private readonly requests: ShedRequests,
    private readonly app: ApplicationConfig,
  ) {}

  /** Call it before Nest registers the route. */
  add(site: Site): void {
    const { type, handler } = site;
    Reflect.defineMetadata(HANDLER, handler, handler);
    for (const key of [handler, labelOf(type, handler)])
      this.sites.set(key, this.sites.has(key) ? undefined : site);
  }

  install(adapter: AbstractHttpAdapter): void {
    if (adapter.getType() === 'express') beforeExpressBody(adapter, this.screen);
    if (adapter.getType() === 'fastify') beforeFastifyBody(adapter, this.screen);
  }

  private readonly screen: BeforeBody<HttpResponse> = (request, response, next, destination) => {
    const target = this.requests.shedder.isShedding && this.targetOf(destination());
    if (!target || !target.route.isForeseeable) return next();
    const { route, needsGuard } = target;

    if (needsGuard) {
      // Fastify would check the missing body against the route's schema.
      if (!('raw' in response)) this.passOverBody(route, request as IncomingMessage, response);
      return next();
    }
    if (!this.turnsAway(route, request, response)) return next();
    if (this.hasGlobalFilter()) return next(http.translate(route.refusal(), [request, response]));
    answer(response);
  };

  private targetOf(destination: Destination | undefined): Target | undefined {
    const { sites, targets } = this;
    if (!destination || targets.has(destination)) return destination && targets.get(destination);
    const { registered, hasMiddlewareAhead } = destination;
    const site = sites.get(Reflect.getMetadata(HANDLER, registered)) ?? sites.get(registered.name);
    const route = site && this.requests.routeOf(site.type, site.handler);
    targets.set(
      destination,
      route ? { route, needsGuard: hasMiddlewareAhead || hasFilters(site) } : undefined,
    );
    return targets.get(destination);
  }

  private hasGlobalFilter(): boolean {
    const { app } = this;
    const isOwn = (filter: object): boolean => filter instanceof LimitExceptionFilter;
    return !app.getGlobalFilters().every(isOwn) || app.getGlobalRequestFilters().length > 0;
  }

  /** Sends a request that has no chance on to the guard, as if it had no body. */
  private passOverBody(route: ShedRoute, request: IncomingMessage, response: ServerResponse): void {
    if (!BODY_HEADERS.some((name) => name in request.headers) || !this.turnsAway(route, request, response))
      return;
    for (const name of BODY_HEADERS) delete request.headers[name];

    // Middleware that misses the body, as a check of a signature does, must not answer in the guard's place.
    const end = response.end.bind(response);
    response.end = ((...args: Parameters<typeof end>) => {
      response.end = end;
      if (hasReachedGate(response as Carrier)) return end(...args);
      route.isForeseeable = false;
      if (response.headersSent) return end(...args);
      response.removeHeader('etag');
      answer(response);
      return response;
    }) as typeof end;
  }

  private turnsAway(route: ShedRoute, request: object, response: HttpResponse): boolean {
    const { shedder, clients, propagation } = this.requests;
    const { declared } = route.priority;
    const own = choiceOf(
      PRIORITIES,
      typeof declared === 'string' ? declared : (fromHead(declared, request) ?? 'normal'),
    );
    if (!own || (clients.key && fromHead(clients.key, request) === UNKNOWN)) return false;

    const caller = propagation.settings && propagation.callers.ofHttp(request as IncomingMessage);
    const name = clients.key && clients.nameOf(request);
    const priority = caller ? priorityFor(caller, own) : own;
    const weight = clients.count(name, http, request);
    const reason = shedder.turnsAway({ priority, isLaterCall: caller?.isLaterCall ?? false, weight }, route);
    (rawOf(response) as Carrier)[FORESEEN] = {
      route,
      priority,
      name,
      weight,
      isRefused: reason !== undefined,
    };
    if (reason) route.trace('shed', { priority, reason, waitMs: 0 });
    return reason !== undefined;
  }
}

/** The body names no group, so all refusals have the same. */
const REFUSAL = new OverloadedException('', TUNING.overloadMs).getResponse();
const BODY = JSON.stringify(REFUSAL);
const HEADERS = {
  'content-type': 'application/json; charset=utf-8',
  'content-length': String(BODY.length),
  'retry-after': String(REFUSAL.retryAfter),
};

interface Reply {
  code(status: number): { headers(headers: object): { send(body: string): void } };
}

/** What Nest would send, at a fraction of the cost. Under overload most requests end here. */
function answer(response: HttpResponse): void {
  if ('raw' in response) (response as unknown as Reply).code(REFUSAL.statusCode).headers(HEADERS).send(BODY);
  else response.writeHead(REFUSAL.statusCode, HEADERS).end(BODY);
}
