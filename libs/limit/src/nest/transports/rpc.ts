import type { Metadata, ServerUnaryCall } from '@grpc/grpc-js';
import type { ExecutionContext } from '@nestjs/common';
import type { IncomingHttpHeaders } from 'node:http';
import type { Socket } from 'node:net';
import { throwError } from 'rxjs';
import type { Custody } from '../../backlog/step.js';
import type { LimitException } from '../../exceptions.js';
import { describeError, log } from '../../log.js';
import { never } from '../../maybe-async.js';
import type { Clock } from '../../time/clock.js';
import { isEventHandler } from '../internals/metadata.js';
import { microservices, wasEmitted } from '../internals/microservices.js';
import { type Connection, socketConnection } from './connection.js';
import { isKafkaContext, isKafkaRequest, kafkaCustodyOf } from './kafka.js';
import { type RmqContext, rmqCustodyOf } from './rabbitmq.js';
import { foreign, type Transport } from './transport.js';

type GrpcCall = ServerUnaryCall<unknown, unknown>;
type Headers = Record<string, unknown>;

/** The contexts of Nest's transports. Only the later releases of Nest 12 have `getMetadata`. */
export interface MessageSource {
  getMetadata?(): Headers | undefined;
  /** NATS. */
  getHeaders?(): { keys(): string[]; values(name: string): string[] } | undefined;
  /** MQTT. */
  getPacket?(): { properties?: { userProperties?: Headers } } | undefined;
  /** Kafka and RabbitMQ. */
  getMessage?(): { headers?: Headers; properties?: { headers?: Headers } };
  /** TCP. */
  getSocketRef?(): { socket: Socket };
}

/** RESOURCE_EXHAUSTED, CANCELLED, UNAVAILABLE and DEADLINE_EXCEEDED. */
const GRPC_CODES: Record<number, number> = { 429: 8, 499: 1, 503: 14, 504: 4 };

/** No payload can pass for a call, as none holds a function. */
export const grpcCallOf = (args: unknown[]): GrpcCall | undefined =>
  args.find((arg): arg is GrpcCall => typeof (arg as Partial<GrpcCall> | null)?.getPeer === 'function');

/** gRPC's `code` is a number of its own, so ours travels in the trailers. */
function payloadOf(exception: LimitException, args: unknown[]): object {
  const body = exception.getResponse();
  const call = grpcCallOf(args);
  if (!call) return { status: 'error', ...body };
  const metadata = new (call.metadata.constructor as typeof Metadata)();
  metadata.set('code', body.code);
  if (body.retryAfter !== undefined) metadata.set('retry-after', String(body.retryAfter));
  return { code: GRPC_CODES[body.statusCode], message: body.message, metadata };
}

function endStreamCall([call, callback]: unknown[], payload: object): Promise<never> {
  if (typeof callback === 'function') callback(payload);
  else (call as GrpcCall).emit('error', payload);
  return never();
}

/** Whether a message is an event, whose sender awaits no answer. */
export function isEvent(context: ExecutionContext): boolean {
  if (context.getType() !== 'rpc') return false;
  if (isEventHandler(context.getHandler())) return true;
  const source: unknown = context.getArgByIndex(1);
  return isKafkaContext(source) ? !isKafkaRequest(source) : wasEmitted(source);
}

/** Nothing where the transport forgets a message once it has delivered it. */
export function custodyOf(context: ExecutionContext, clock: Clock): Custody | undefined {
  const source = context.getArgByIndex<RmqContext | undefined>(1);
  if (isKafkaContext(source)) return kafkaCustodyOf(source, clock);
  return source?.getChannelRef && rmqCustodyOf(source, clock);
}

/** The socket of a TCP message. It is not the transport's `connection`, as an event is still wanted once its sender has left. */
export const tcpConnectionOf = (args: unknown[]): Connection | undefined =>
  socketConnection((args[1] as MessageSource | undefined)?.getSocketRef?.().socket);

function rawHeadersOf(source: MessageSource | undefined): Headers | undefined {
  const [message, nats] = [source?.getMessage?.(), source?.getHeaders?.()];
  if (nats?.keys) return Object.fromEntries(nats.keys().map((name) => [name, nats.values(name)]));
  const mqtt = source?.getPacket?.()?.properties?.userProperties;
  return message?.headers ?? message?.properties?.headers ?? mqtt ?? source?.getMetadata?.();
}

/** A message's headers, or a call's metadata, by their names in lower case. What is neither text nor a number is left out. */
export function headersOfMessage(args: unknown[]): IncomingHttpHeaders {
  const headers = grpcCallOf(args)?.metadata.toJSON() ?? rawHeadersOf(args[1] as MessageSource | undefined);
  const isText = (value: unknown): boolean =>
    ['string', 'number'].includes(typeof value) || Buffer.isBuffer(value);
  const entries = Object.entries(headers ?? {}).filter(([, value]) => [value].flat().every(isText));
  return Object.fromEntries(entries.map(([name, value]) => [name.toLowerCase(), String(value)]));
}

export const rpc: Transport = {
  ...foreign,
  request: (args) => grpcCallOf(args)?.metadata ?? args[1],
  token: (args) => grpcCallOf(args) ?? (args[1] as object | undefined),

  connection(args) {
    const call = grpcCallOf(args);
    return call && { isClosed: call.cancelled, emitter: call, closeEvent: 'cancelled' };
  },

  async translate(exception, args) {
    const { RpcException, ServerGrpc } = await microservices();
    const payload = payloadOf(exception, args);
    const isStreamCall = grpcCallOf(args.slice(0, 1)) !== undefined;
    // A Nest without this method leaves the error of a `@GrpcStreamCall` unhandled, which ends the process.
    if (isStreamCall && !('toInternalError' in ServerGrpc.prototype)) return endStreamCall(args, payload);
    return new RpcException(payload);
  },

  report(exception, host) {
    // Nobody else will hear of it.
    if (wasEmitted(host.getArgByIndex(1)))
      log.error(`An event's handler failed: ${describeError(exception)}`);
    return throwError(() => payloadOf(exception, host.getArgs()));
  },
};
