import type { ExecutionContext } from '@nestjs/common';
import type { EventEmitter } from 'node:events';
import type { Socket } from 'node:net';
import { throwError } from 'rxjs';
import type { LimitException } from '../../exceptions.js';
import { describeError, log } from '../../log.js';
import { never } from '../../maybe-async.js';
import type { Clock } from '../../time/clock.js';
import { isEventHandler } from '../internals/metadata.js';
import { wasEmitted } from '../internals/rpc-servers.js';
import type { Brokered } from './broker.js';
import type { Connection } from './connection.js';
import { isKafkaContext, isKafkaRequest, KafkaMessage } from './kafka.js';
import { isRmqContext, RmqMessage } from './rabbitmq.js';
import type { Transport } from './transport.js';

interface GrpcMetadata {
  set(key: string, value: string): void;
  get(key: string): unknown[];
}

interface GrpcCall extends EventEmitter {
  readonly cancelled: boolean;
  readonly metadata: GrpcMetadata;
  getPeer(): string;
  getDeadline(): Date | number;
}

/** RESOURCE_EXHAUSTED, CANCELLED, UNAVAILABLE and DEADLINE_EXCEEDED. */
const GRPC_CODES: Record<number, number> = { 429: 8, 499: 1, 503: 14, 504: 4 };

let loaded: Promise<typeof import('@nestjs/microservices')> | undefined;
/** The package is optional, so it is loaded when first needed. */
export const nestPackage = () => (loaded ??= import('@nestjs/microservices'));

/** No payload can pass for a call, as none holds a function. */
export const grpcCallOf = (args: unknown[]): GrpcCall | undefined =>
  args.find((arg): arg is GrpcCall => typeof (arg as Partial<GrpcCall> | null)?.getPeer === 'function');

/** gRPC's `code` is a number of its own, so ours travels in the trailers. */
function payloadOf(exception: LimitException, args: unknown[]): object {
  const body = exception.getResponse();
  const call = grpcCallOf(args);
  if (!call) return { status: 'error', ...body };
  const metadata = new (call.metadata.constructor as new () => GrpcMetadata)();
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
export function brokeredOf(context: ExecutionContext, clock: Clock): Brokered | undefined {
  const source: unknown = context.getArgByIndex(1);
  if (isKafkaContext(source)) return KafkaMessage.of(source, clock);
  return isRmqContext(source) ? RmqMessage.of(source, clock) : undefined;
}

/** The socket of a TCP message. It is not the transport's `connection`, as an event is still wanted once its sender has left. */
export function tcpConnectionOf(args: unknown[]): Connection | undefined {
  const socket = (args[1] as { getSocketRef?(): { socket: Socket } } | undefined)?.getSocketRef?.().socket;
  return socket && { isClosed: socket.destroyed, emitter: socket, closeEvent: 'close' };
}

export const rpc: Transport = {
  isLimitedByDefault: false,
  request: (args) => grpcCallOf(args)?.metadata ?? args[1],
  origin: () => undefined,
  response: () => undefined,
  token: (args) => grpcCallOf(args) ?? (args[1] as object | undefined),

  connection(args) {
    const call = grpcCallOf(args);
    return call && { isClosed: call.cancelled, emitter: call, closeEvent: 'cancelled' };
  },

  onRefusal: ({ context, runtime }) => brokeredOf(context, runtime.clock)?.discard(isEvent(context)),

  async translate(exception, args) {
    const { RpcException, ServerGrpc } = await nestPackage();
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
