import type { ExecutionContext } from '@nestjs/common';
import type { ServerResponse } from 'node:http';
import type { Runtime } from '../../runtime.js';
import type { Shedder } from '../../shedding/shedder.js';
import type { Handler } from '../discovery.js';
import { MemberCache } from '../member-cache.js';
import { graphql } from '../transports/graphql.js';
import { rawOf } from '../transports/http-response.js';
import { isEvent } from '../transports/rpc.js';
import { Admission } from './admission.js';
import { isSheddable, ShedRoute } from './shed-route.js';

const ADMISSION = Symbol('admission');
type Carrier = { [ADMISSION]?: Admission };

/** The last argument of a resolver. */
interface ResolveInfo {
  readonly operation?: { readonly operation: string };
  readonly variableValues?: object;
}

/** The response of a GraphQL query or mutation that came over HTTP. */
export function graphqlResponseOf(context: ExecutionContext): ServerResponse | undefined {
  if (context.getType<string>() !== 'graphql') return undefined;
  const args = context.getArgs();
  const response = graphql.response(args);
  const isSubscription = (args.at(-1) as ResolveInfo).operation?.operation === 'subscription';
  return response && !isSubscription ? rawOf(response) : undefined;
}

/** An object that the guards and the interceptors of one request share. Other libraries' handlers have none. */
function carrierOf(context: ExecutionContext): Carrier | undefined {
  const args = context.getArgs();
  switch (context.getType<string>()) {
    case 'http':
      return args[0];
    case 'graphql':
      // Each execution has variables of its own, where a socket's context may serve many.
      return graphqlResponseOf(context) ?? (args.at(-1) as ResolveInfo).variableValues ?? args;
    case 'ws':
      return args as Carrier;
    case 'rpc':
      return isEvent(context) ? undefined : (args as Carrier);
  }
}

/** The admission that a request was given at the gate, if it can be shed. */
export const admissionOf = (context: ExecutionContext): Admission | undefined =>
  carrierOf(context)?.[ADMISSION];

/** Gives each request that can be shed its one `Admission`. */
export class Admissions {
  private readonly routes: MemberCache<Handler, ShedRoute | null>;

  constructor(
    private readonly shedder: Shedder,
    runtime: Runtime,
  ) {
    this.routes = new MemberCache((type, handler) =>
      isSheddable(type, handler) ? new ShedRoute(shedder, runtime, type, handler) : null,
    );
  }

  of(context: ExecutionContext): Admission | undefined {
    if (!this.shedder.settings.enabled) return undefined;
    const route = this.routes.get(context.getClass(), context.getHandler());
    const carrier = route && carrierOf(context);
    return carrier ? (carrier[ADMISSION] ??= new Admission(route, context)) : undefined;
  }
}
