import { type Fields, fieldsOf, header, headersOf, isError } from './error-chain.js';
import { type Blame, blame, type FailureRule } from './failure-rule.js';

/** CANCELLED, INVALID_ARGUMENT, NOT_FOUND, ALREADY_EXISTS, PERMISSION_DENIED, FAILED_PRECONDITION, ABORTED, OUT_OF_RANGE, UNAUTHENTICATED. */
const GRPC_BAD_REQUESTS = new Set([1, 3, 5, 6, 7, 9, 10, 11, 16]);
const [GRPC_RESOURCE_EXHAUSTED, GRPC_INTERNAL] = [8, 13];
/** How gRPC's implementations say that a message, or its metadata, is over the size limit. */
const GRPC_TOO_LARGE = /message.{0,40} (larger than|exceeds .{0,20}max)|metadata size exceeds/i;
const DEPENDENCY_CODE =
  /INTERNAL|UNAVAILABLE|TIME(D_?)?OUT|DEADLINE|EXHAUSTED|OVERLOAD|BAD_GATEWAY|DATA_LOSS|(UP|DOWN)STREAM|SUBREQUEST|(SERVER|DATABASE)_ERROR|^E(CONN|HOST|NET)|^UNKNOWN$/i;
const REQUEST_CODE =
  /NOT_FOUND|INVALID|VALIDATION|BAD_REQUEST|ALREADY_EXISTS|CONFLICT|FORBIDDEN|PERMISSION_DENIED|UNAUTH/i;

/** Clients throw for 304 Not Modified, and for a redirect that they may not follow. Both are answers. */
const isStatus = (status: unknown): status is number =>
  typeof status === 'number' && status >= 300 && status < 600;

const isGraphqlError = (error: Fields): boolean => Reflect.get(error, Symbol.toStringTag) === 'GraphQLError';

/** Whether this is a handler's deliberate answer: an `RpcException`, a `WsException` or a `GraphQLError`, or one received. */
export const isAnswer = (error: Fields): boolean =>
  typeof error.getError === 'function' || isGraphqlError(error) || error.status === 'error';

/** An HTTP status, wherever Nest, a client or an SDK keeps it. */
export const statusRule: FailureRule = (error) => {
  const response = fieldsOf(error.response);
  const status = [
    error.status,
    error.statusCode,
    response.status,
    response.statusCode,
    fieldsOf(error.$metadata).httpStatusCode,
    fieldsOf(fieldsOf(error.extensions).http).status,
    // The errors of Cosmos DB and SendGrid, and some of Google's. Elsewhere a numeric code may mean anything.
    (error.headers ?? response.headers ?? error.errors) && error.code,
  ].find(isStatus);
  if (status === 403 && headersOf(error).some(saysToWait)) return 'throttling';
  return status ? blameStatus(status) : undefined;
};

/** What a gRPC client receives. */
const grpcRule: FailureRule = (error) =>
  typeof error.code === 'number' && 'details' in error ? (blameGrpc(error.code) ?? 'dependency') : undefined;

/** With no code of its own, it is judged by its `originalError`. */
const graphqlRule: FailureRule = (error) => {
  if (!isGraphqlError(error)) return undefined;
  const extensions = fieldsOf(error.extensions);
  return statusRule(extensions) ?? (extensions.code ? (blameCode(extensions.code) ?? 'request') : undefined);
};

/** An `RpcException`'s payload is a bare object, which anything may throw: only a known code excuses it. */
const payloadRule: FailureRule = (error) => (isError(error) ? undefined : blameCode(error.code));

/** The codes of gRPC, GraphQL and Nest's microservices. */
export const CODE_RULES: readonly FailureRule[] = [
  // A message that is too large, or that the client could not encode. Their codes alone would blame the server.
  blame('request', { code: GRPC_RESOURCE_EXHAUSTED, details: GRPC_TOO_LARGE }),
  blame('request', { code: GRPC_INTERNAL, details: /^Request message serialization failure/ }),
  grpcRule,
  graphqlRule,
  // What Nest sends a `ClientProxy` for an error that is not an `RpcException`.
  blame('dependency', { status: 'error', message: 'Internal server error' }),
  payloadRule,
];

/** GitHub and others throttle with a 403. */
const saysToWait = (headers: Fields): boolean =>
  Boolean(header(headers, 'retry-after')) || header(headers, 'x-ratelimit-remaining') === '0';

function blameStatus(status: number): Blame {
  if (status === 429) return 'throttling';
  return status < 500 && status !== 408 ? 'request' : 'dependency';
}

function blameGrpc(code: number): Blame | undefined {
  if (code === GRPC_RESOURCE_EXHAUSTED) return 'throttling';
  if (GRPC_BAD_REQUESTS.has(code)) return 'request';
  return code > 0 && code <= 16 ? 'dependency' : undefined;
}

/** A code that an app chose: an HTTP status, a gRPC status, or a name. */
function blameCode(code: unknown): Blame | undefined {
  if (typeof code === 'number') return isStatus(code) ? blameStatus(code) : blameGrpc(code);
  if (typeof code !== 'string') return undefined;
  if (code === 'RESOURCE_EXHAUSTED') return 'throttling';
  if (REQUEST_CODE.test(code)) return 'request';
  return DEPENDENCY_CODE.test(code) ? 'dependency' : undefined;
}
