import type { Type } from '@nestjs/common';
import type { AbstractHttpAdapter } from '@nestjs/core';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { choiceOf } from '../../config/values.js';
import { PRIORITIES } from '../../shedding/load-shedding.js';
import { priorityFor } from '../context/callers.js';
import { type Handler, labelOf } from '../discovery.js';
import { beforeExpressBody, beforeFastifyBody } from '../internals/before-body.js';
import { enhancersOn } from '../internals/metadata.js';
import { type HttpResponse, setRetryAfter } from '../transports/http-response.js';
import { http } from '../transports/http.js';
import {
  type Carrier,
  FORESEEN,
  type Foresight,
  hasReachedGate,
  type ShedRequests,
} from './shed-requests.js';
import type { ShedRoute } from './shed-route.js';

/** On a handler, the handler itself. Nest copies it to the function that it gives the HTTP server. */
const HANDLER = Symbol('handler');

/** What a request has before its body is read, on both servers. */
const HEAD = new Set<string | symbol>([
  'headers',
  'method',
  'url',
  'originalUrl',
  'path',
  'query',
  'ip',
  'hostname',
  'socket',
  'get',
  'header',
]);
const BODY_HEADERS = ['content-length', 'transfer-encoding'];
const UNKNOWN = Symbol('unknown');

const hasBody = ({ headers }: IncomingMessage): boolean => BODY_HEADERS.some((name) => name in headers);

/** What a function of the request gives, if it reads nothing but the request's head. */
function fromHead(read: CallableFunction, request: object): unknown {
  let isKnown = true;
  const only = (known: Set<string | symbol>): object =>
    new Proxy(request, {
      get(_, name) {
        isKnown &&= known.has(name);
        const value = Reflect.get(request, name);
        return typeof value === 'function' ? value.bind(request) : value;
      },
    });
  try {
    const given = read(only(HEAD), only(new Set()));
    if (typeof given?.then !== 'function') return isKnown ? given : UNKNOWN;
    given.then(undefined, () => {});
  } catch {
    // The guard calls it again, and warns if it fails there too.
  }
  return UNKNOWN;
}

/** While an app sheds load, refuses an HTTP request that has no chance before its body is read. */
export class EarlyRefusal {
  /** By handler, and by the name that Nest gives a wrapper with no metadata. A key that several share has none. */
  private readonly sites = new Map<unknown, { type: Type; handler: Handler } | undefined>();

  constructor(private readonly requests: ShedRequests) {}

  /** Call it before Nest registers the route. */
  add(type: Type, handler: Handler): void {
    Reflect.defineMetadata(HANDLER, handler, handler);
    for (const key of [handler, labelOf(type, handler)])
      this.sites.set(key, this.sites.has(key) ? undefined : { type, handler });
  }

  install(adapter: AbstractHttpAdapter): void {
    if (adapter.getType() === 'express') this.onExpress(adapter);
    if (adapter.getType() === 'fastify') this.onFastify(adapter);
  }

  /** Middleware behind the parser may set CORS headers or log, so the request goes on, bodiless, to be refused by the guard. */
  private onExpress(adapter: AbstractHttpAdapter): void {
    beforeExpressBody(adapter, (request, response, next, registered) => {
      const route = this.requests.shedder.isShedding && hasBody(request) && this.routeOf(registered(request));
      if (route && this.foresee(route, request)?.isRefused) {
        for (const name of BODY_HEADERS) delete request.headers[name];
        refuseIfMissed(route, request, response);
      }
      next();
    });
  }

  /** Only global filters see an error from here, so a handler with filters of its own is left to the guard. */
  private onFastify(adapter: AbstractHttpAdapter): void {
    beforeFastifyBody<HttpResponse>(adapter, (request, reply, next, registered) => {
      const route =
        this.requests.shedder.isShedding && hasBody(request.raw) && this.routeOf(registered(request), true);
      if (!route || !this.foresee(route, request)?.isRefused) return next();
      next(http.translate(route.refusal(), [request, reply]));
    });
  }

  private routeOf(registered: Handler | undefined, needsGlobalFilters = false): ShedRoute | null {
    const { sites } = this;
    const site =
      registered && (sites.get(Reflect.getMetadata(HANDLER, registered)) ?? sites.get(registered.name));
    const hasFilters = (target: object): boolean => enhancersOn('filters', target).length > 0;
    if (!site || (needsGlobalFilters && (hasFilters(site.type) || hasFilters(site.handler)))) return null;
    return this.requests.routeOf(site.type, site.handler);
  }

  private foresee(route: ShedRoute, request: object): Foresight | undefined {
    const { shedder, clients, propagation } = this.requests;
    const { declared } = route.priority;
    if (!route.isForeseeable) return undefined;
    const own = choiceOf(
      PRIORITIES,
      typeof declared === 'string' ? declared : (fromHead(declared, request) ?? 'normal'),
    );
    if (!own || (clients.key && fromHead(clients.key, request) === UNKNOWN)) return undefined;

    const caller = propagation.settings && propagation.callers.ofHttp(request as IncomingMessage);
    const name = clients.key && clients.nameOf(request);
    const standing = {
      priority: caller ? priorityFor(caller, own) : own,
      isLaterCall: caller?.isLaterCall ?? false,
      weight: clients.count(name, http, request),
    };
    const isRefused =
      shedder.gate.queue.turnsAway(standing) || route.group.turnsAway(standing, route.workload);
    return ((request as Carrier)[FORESEEN] = { ...standing, route, name, isRefused });
  }
}

/** Middleware that misses the body, as a check of a signature does, must not answer in the guard's place. */
function refuseIfMissed(route: ShedRoute, request: IncomingMessage, response: ServerResponse): void {
  const end = response.end.bind(response);
  response.end = ((...args: Parameters<typeof end>) => {
    if (hasReachedGate(request as Carrier)) return end(...args);
    route.isForeseeable = false;
    if (response.headersSent) return end(...args);
    const refusal = route.refusal();
    const body = JSON.stringify(refusal.getResponse());
    setRetryAfter(response, refusal);
    response.removeHeader('etag');
    response.writeHead(refusal.getStatus(), {
      'content-type': 'application/json; charset=utf-8',
      'content-length': Buffer.byteLength(body),
    });
    return end(body);
  }) as typeof end;
}
