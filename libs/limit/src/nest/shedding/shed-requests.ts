import type { ExecutionContext, Type } from '@nestjs/common';
import type { ServerResponse } from 'node:http';
import type { Runtime } from '../../runtime.js';
import type { Standing } from '../../shedding/request-queue.js';
import type { Shedder } from '../../shedding/shedder.js';
import type { Propagation } from '../context/propagation.js';
import { type Handler, MemberCache } from '../discovery.js';
import { graphql, operationOf } from '../transports/graphql.js';
import { carrierOf, rawOf } from '../transports/http-response.js';
import { isAwaited, transportOf } from '../transports/index.js';
import type { Clients } from './clients.js';
import { ShedRequest } from './shed-request.js';
import { isSheddable, ShedRoute } from './shed-route.js';

const SHED = Symbol('shed');
/** What was made of an HTTP request before its body was read. */
export const FORESEEN = Symbol('foreseen');

interface Foresight extends Pick<Standing, 'priority' | 'weight'> {
  readonly route: ShedRoute;
  readonly name: string | undefined;
  readonly isRefused: boolean;
}

export type Carrier = { [SHED]?: ShedRequest; [FORESEEN]?: Foresight };

/** The response that ends an HTTP request, or a GraphQL query or mutation that came over HTTP. */
export function responseOf(execution: ExecutionContext): ServerResponse | undefined {
  const [type, args] = [execution.getType<string>(), execution.getArgs()];
  if (type === 'http') return rawOf(args[1]);
  const response = type === 'graphql' && operationOf(args) !== 'subscription' && graphql.response(args);
  return response ? rawOf(response) : undefined;
}

/** All the fields of a GraphQL operation are shed as one. Events and other libraries' handlers never are. */
function shedCarrierOf(execution: ExecutionContext): Carrier | undefined {
  if (execution.getType<string>() !== 'graphql')
    return isAwaited(execution) ? carrierOf(execution) : undefined;
  // Each execution has variables of its own, where a socket's context may serve many.
  return responseOf(execution) ?? execution.getArgs().at(-1).variableValues ?? carrierOf(execution);
}

/** A request that has come to the gate, if it can be shed. */
export const shedRequestOf = (execution: ExecutionContext): ShedRequest | undefined =>
  shedCarrierOf(execution)?.[SHED];

/** Whether an HTTP request has come to the gate. */
export const hasReachedGate = (response: Carrier): boolean => response[SHED] !== undefined;

/** Gives each request that can be shed its one `ShedRequest`. */
export class ShedRequests {
  private readonly routes: MemberCache<Handler, ShedRoute | null>;

  constructor(
    readonly shedder: Shedder,
    readonly clients: Clients,
    readonly propagation: Propagation,
    runtime: Runtime,
  ) {
    this.routes = new MemberCache((type, handler) =>
      isSheddable(type, handler) ? new ShedRoute(shedder, runtime, type, handler) : null,
    );
  }

  routeOf(type: Type, handler: Handler): ShedRoute | null {
    return this.routes.get(type, handler);
  }

  of(execution: ExecutionContext): ShedRequest | undefined {
    if (!this.shedder.configured) return undefined;
    const carrier = shedCarrierOf(execution);
    const foreseen = carrier?.[FORESEEN];
    const route = this.shedder.settings.enabled && this.routeOf(execution.getClass(), execution.getHandler());
    // A request whose body was passed over must not reach any handler.
    const shedRoute = route || (foreseen?.isRefused && foreseen.route);
    return carrier && shedRoute ? (carrier[SHED] ??= this.open(execution, shedRoute, foreseen)) : undefined;
  }

  private open(execution: ExecutionContext, route: ShedRoute, foreseen: Foresight | undefined): ShedRequest {
    const { clients } = this;
    const context = this.propagation.request(execution)?.context;
    const priority = context?.priority ?? route.priority.of(execution);
    const transport = transportOf(execution);
    const request = transport.request(execution.getArgs());
    const name = clients.key && clients.nameOf(request);
    // Middleware has changed what the guess was made from.
    if (foreseen && (foreseen.priority !== priority || foreseen.name !== name))
      foreseen.route.isForeseeable = false;

    const weight = foreseen?.weight ?? (() => clients.count(name, transport, request));
    const shed = new ShedRequest(route, execution, context, priority, weight);
    if (foreseen?.isRefused) shed.turnAway();
    return shed;
  }
}
