import type { ArgumentsHost, ExecutionContext } from '@nestjs/common';
import { isGetOrHead } from '../../context/wire.js';
import { after, type MaybePromise } from '../../maybe-async.js';
import { refundBill } from '../bill.js';
import { graphql, operationOf } from './graphql.js';
import { http } from './http.js';
import { isEvent, rpc } from './rpc.js';
import type { Refusal, Transport } from './transport.js';
import { websocket } from './websocket.js';

/** Another library's kind of handler. */
const foreign: Transport = {
  isLimitedByDefault: false,
  request: (args) => args[0],
  origin: () => undefined,
  response: () => undefined,
  connection: () => undefined,
  token: (args) => args.find((arg) => typeof arg === 'object' && arg !== null),
  translate: (exception) => exception,

  report(exception) {
    throw exception;
  },
};

const TRANSPORTS = new Map(Object.entries({ http, graphql, ws: websocket, rpc }));

export const transportOf = (host: ArgumentsHost): Transport => TRANSPORTS.get(host.getType()) ?? foreign;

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
export function refuse(refusal: Refusal): MaybePromise<never> {
  const { exception, context } = refusal;
  const transport = transportOf(context);
  transport.onRefusal?.(refusal);
  refundBill(context);
  return after(transport.translate(exception, context.getArgs()), raise);
}

function raise(error: unknown): never {
  throw error;
}
