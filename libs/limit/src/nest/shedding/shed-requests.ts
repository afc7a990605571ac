import { type ExecutionContext, Injectable, type Type } from '@nestjs/common';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { Configuration } from '../../config/environments.js';
import type { PriorityLevel } from '../../context/request-context.js';
import { ClientShares } from '../../shedding/client-shares.js';
import { Shedder } from '../../shedding/shedder.js';
import { priorityFor } from '../context/callers.js';
import { Propagation } from '../context/propagation.js';
import { isExempt } from '../decorating.js';
import { type Handler, kindOf, MemberCache } from '../discovery.js';
import { ClientKeys } from '../guard/client-keys.js';
import { isEventHandler } from '../internals/metadata.js';
import { graphql, operationOf } from '../transports/graphql.js';
import { carrierOf, rawOf } from '../transports/http-response.js';
import { isAwaited, transportOf } from '../transports/index.js';
import type { Origin } from '../transports/transport.js';
import { LOAD_GROUP, nearest, SKIP } from './decorators.js';
import { RoutePriority } from './priority.js';
import { Selector, UNKNOWN } from './selector.js';
import { ShedRequest, type ShedRoute } from './shed-request.js';

export const SHED = Symbol('shed');
export const FORESEEN = Symbol('foreseen');

/** What was made of an HTTP request before its body was read. */
interface Foresight {
  readonly route: ShedRoute;
  readonly priority: PriorityLevel;
  readonly name: string | undefined;
  readonly weight: number;
  readonly isRefused: boolean;
}

export type Carrier = { [SHED]?: ShedRequest; [FORESEEN]?: Foresight };

const NAME = {
  text: 'a string',
  read: (given: unknown) =>
    typeof given === 'string' || typeof given === 'number' || typeof given === 'bigint'
      ? String(given)
      : undefined,
};

/** Whether a handler's requests can be shed. A field resolver is part of a request that has been admitted. */
export const isSheddable = (type: Type, handler: Handler): boolean =>
  !nearest(SKIP, type, handler) &&
  !isExempt(type) &&
  ![undefined, 'field'].includes(kindOf(handler)) &&
  !isEventHandler(handler);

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

/** Finds the route, the priority and the client of each request that can be shed, and gives it its one `ShedRequest`. */
@Injectable()
export class ShedRequests {
  readonly routes = new MemberCache<Handler, ShedRoute | null>((type, handler) => {
    if (!isSheddable(type, handler)) return null;
    const { shedder } = this;
    const group = shedder.group(nearest(LOAD_GROUP, type, handler));
    const priority = new RoutePriority(shedder.runtime, type, handler);
    return { shedder, group, workload: group.limit.addWorkload(), priority, isForeseeable: true };
  });
  private readonly key: Selector<string> | undefined;
  private readonly addresses: ClientKeys;
  private readonly shares = new ClientShares();

  constructor(
    readonly shedder: Shedder,
    private readonly propagation: Propagation,
    { settings }: Configuration,
  ) {
    const key = settings.loadShedding?.key;
    const warn = (fault: string): void =>
      shedder.runtime.warnings.once(
        `The function loadShedding.key ${fault}. Such clients are told apart by address`,
      );
    this.key = key && new Selector(key, NAME, warn);
    // Callers with no address, or behind an unknown proxy, count as one client, which harms none of them.
    this.addresses = new ClientKeys(settings, { once() {} });
  }

  of(execution: ExecutionContext): ShedRequest | undefined {
    const carrier = this.shedder.configured && shedCarrierOf(execution);
    if (!carrier) return undefined;
    const foreseen = carrier[FORESEEN];
    const own =
      this.shedder.settings.enabled && this.routes.get(execution.getClass(), execution.getHandler());
    // A request whose body was passed over must not reach any handler.
    const route = own || (foreseen?.isRefused && foreseen.route);
    return route ? (carrier[SHED] ??= this.open(execution, route, foreseen)) : undefined;
  }

  /** Judges an HTTP request by its head, if that is enough, and refuses it if it has no chance. */
  foresee(route: ShedRoute, request: IncomingMessage): Foresight | undefined {
    const own = route.priority.ofHead(request);
    const name = this.key?.ofHead(request);
    if (own === UNKNOWN || name === UNKNOWN) return undefined;
    const caller = this.propagation.settings && this.propagation.callers.ofHttp(request);
    const priority = caller ? priorityFor(caller, own) : own;
    const weight = this.weigh(name, request);
    const standing = { priority, isLaterCall: caller?.isLaterCall ?? false, weight };
    const reason = this.shedder.turnAway(standing, route.group, route.workload);
    if (reason) route.group.trace('shed', { priority, reason, waitMs: 0 });
    return { route, priority, name, weight, isRefused: reason !== undefined };
  }

  private open(execution: ExecutionContext, route: ShedRoute, foreseen: Foresight | undefined): ShedRequest {
    const context = this.propagation.request(execution)?.context;
    const priority = context?.priority ?? route.priority.of(execution);
    const transport = transportOf(execution);
    const request = transport.request(execution.getArgs());
    const name = this.key?.of(request);
    // Middleware has changed what the guess was made from.
    if (foreseen && (foreseen.priority !== priority || foreseen.name !== name))
      foreseen.route.isForeseeable = false;

    const weigh = (): number => foreseen?.weight ?? this.weigh(name, transport.origin(request));
    const shed = new ShedRequest(route, execution, context, priority, weigh);
    if (foreseen?.isRefused) shed.atGate = 'refused';
    return shed;
  }

  /** Counts a request that has to wait, and gives its client's weight. A client with no name is its address. */
  private weigh(name: string | undefined, origin: Origin | undefined): number {
    // The marks keep a client from naming somebody's address.
    const client = name ? `k${name}` : `a${this.addresses.address(origin)}`;
    return this.shares.count(client, this.shedder.runtime.clock.now());
  }
}
