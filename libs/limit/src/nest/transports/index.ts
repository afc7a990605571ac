import type { Connection } from './connection.js';
import type { HttpResponse } from './http-response.js';
import type { ArgumentsHost, ExecutionContext } from '@nestjs/common';
import { isGetOrHead } from '../../context/wire.js';
import type { LimitException } from '../../exceptions.js';
import { after, type MaybePromise } from '../../maybe-async.js';
import type { Runtime } from '../../runtime.js';
import { refundBill } from '../bill.js';
import { graphql, operationOf } from './graphql.js';
import { http } from './http.js';
import { custodyOf, isEvent, rpc } from './rpc.js';
import { foreign, type Transport } from './transport.js';
import { websocket } from './websocket.js';

/** A request that is refused before its handler has run. */
interface Refusal {
  readonly exception: LimitException;
  readonly context: ExecutionContext;
  readonly runtime: Runtime;
}

const TRANSPORTS = new Map(Object.entries({ http, graphql, ws: websocket, rpc }));

export const transportOf = (host: ArgumentsHost): Transport => TRANSPORTS.get(host.getType()) ?? foreign;

export const clientOf = (host: ArgumentsHost): Connection | undefined =>
  transportOf(host).connection(host.getArgs());

export const httpResponseOf = (host: ArgumentsHost): HttpResponse | undefined =>
  transportOf(host).response(host.getArgs());

/** Whether a request is known to change nothing, so that it is of no use once its client has left. */
export function isRead(host: ArgumentsHost): boolean {
  const [type, args] = [host.getType<string>(), host.getArgs()];
  if (type === 'graphql') return operationOf(args) === 'query' || operationOf(args) === 'subscription';
  return type === 'http' && isGetOrHead(args[0]);
}

/** Nobody is known to await an event, or another library's kind of handler. */
export const isAwaited = (execution: ExecutionContext): boolean =>
  transportOf(execution) !== foreign && !isEvent(execution);

/** Turns away a request whose handler has not run, by throwing its transport's error. An event goes to `passEvent` instead. */
export function refuse({ exception, context, runtime }: Refusal): MaybePromise<never> {
  if (context.getType() === 'rpc') custodyOf(context, runtime.clock)?.discard(isEvent(context));
  refundBill(context);
  return after(transportOf(context).translate(exception, context.getArgs()), (error) => {
    throw error;
  });
}
