import { HttpException } from '@nestjs/common';
import { isPlainObject } from '../config/values.js';

/** The fields by which HTTP clients, gRPC, GraphQL and Nest describe an error. */
interface ErrorShape {
  readonly status?: unknown;
  readonly statusCode?: unknown;
  readonly code?: unknown;
  readonly message?: unknown;
  readonly details?: unknown;
  readonly response?: ErrorShape;
  readonly extensions?: ErrorShape & { readonly http?: ErrorShape };
  readonly getError?: () => unknown;
  readonly [Symbol.toStringTag]?: unknown;
}

/** CANCELLED, INVALID_ARGUMENT, NOT_FOUND, ALREADY_EXISTS, PERMISSION_DENIED, FAILED_PRECONDITION, ABORTED, OUT_OF_RANGE, UNAUTHENTICATED. */
const GRPC_CLIENT_FAULTS = new Set<unknown>([1, 3, 5, 6, 7, 9, 10, 11, 16]);
const SERVER_FAULT_CODE = /INTERNAL|UNAVAILABLE|TIMEOUT|DEADLINE|EXHAUSTED|BAD_GATEWAY|DATA_LOSS|^UNKNOWN$/i;
const CLIENT_FAULT_CODE =
  /NOT_FOUND|INVALID|VALIDATION|BAD_REQUEST|ALREADY_EXISTS|CONFLICT|FORBIDDEN|PERMISSION_DENIED|UNAUTH/i;
/** What Nest sends a `ClientProxy` for an error that is not an `RpcException`. */
const UNHANDLED_MESSAGE = 'Internal server error';

const isStatus = (status: unknown): status is number =>
  typeof status === 'number' && status >= 400 && status < 600;
const isClientStatus = (status: number): boolean => status < 500 && status !== 408 && status !== 429;

/** The default for `isFailure`: every error, except one that blames the request and not the dependency. */
export function isDependencyFault(error: unknown): boolean {
  if (typeof error !== 'object' || error === null) return true;
  const shape: ErrorShape = error;
  const status = statusOf(shape);
  if (status) return !isClientStatus(status);
  // An `RpcException` or a `WsException`. Neither package need be installed, so they are known by their shape.
  if (typeof shape.getError === 'function') return hasServerFaultCode(shape.getError());
  if (shape[Symbol.toStringTag] === 'GraphQLError') return hasServerFaultCode(shape.extensions);
  // What a gRPC client, and a `ClientProxy`, receive.
  if (typeof shape.code === 'number' && 'details' in shape) return !GRPC_CLIENT_FAULTS.has(shape.code);
  if (shape.status === 'error') return shape.message === UNHANDLED_MESSAGE || hasServerFaultCode(shape);
  return !(isPlainObject(shape) && isClientFaultCode(shape.code));
}

/** The default under the interceptor, where a 429 that the handler made itself is its answer to one client. */
export function isHandlerFault(error: unknown): boolean {
  const isOwnRefusal = error instanceof HttpException && error.getStatus() === 429 && !error.cause;
  return !isOwnRefusal && isDependencyFault(error);
}

/** An `RpcException`'s own payload arrives as a bare object, which anything may throw: only a known code excuses it. */
function isClientFaultCode(code: unknown): boolean {
  if (isStatus(code)) return isClientStatus(code);
  return GRPC_CLIENT_FAULTS.has(code) || (typeof code === 'string' && CLIENT_FAULT_CODE.test(code));
}

function statusOf({ status, statusCode, response, extensions }: ErrorShape): number | undefined {
  return [status, statusCode, response?.status, response?.statusCode, extensions?.http?.status].find(
    isStatus,
  );
}

function hasServerFaultCode(payload: unknown): boolean {
  if (typeof payload !== 'object' || payload === null) return false;
  const { code }: ErrorShape = payload;
  const status = isStatus(code) ? code : statusOf(payload);
  if (status) return !isClientStatus(status);
  if (typeof code === 'number') return code > 0 && code <= 16 && !GRPC_CLIENT_FAULTS.has(code);
  return typeof code === 'string' && SERVER_FAULT_CODE.test(code);
}
