// Another service's exception, known again by the body that this library gave it.
import * as e from '../exceptions.js';

type Exception = new (policy: string, retryAfterMs?: number, isCostTooHigh?: boolean) => e.LimitException;

const nameOf = ({ statusCode, code }: Partial<e.LimitErrorBody>): string =>
  typeof statusCode === 'number' && typeof code === 'string' ? `${statusCode} ${code}` : '';

const EXCEPTIONS: readonly Exception[] = [
  e.RateLimitException,
  e.CircuitOpenException,
  e.BulkheadFullException,
  e.PaceExceededException,
  e.StorageUnavailableException,
  e.LookupUnavailableException,
  e.OverloadedException,
  e.CallTimeoutException,
  e.ShuttingDownException,
];
const EXCEPTIONS_BY_NAME = new Map(EXCEPTIONS.map((type) => [nameOf(new type('').getResponse()), type]))
  .set('429 COST_TOO_HIGH', e.RateLimitException)
  .set('503 COST_TOO_HIGH', e.PaceExceededException);
const relayed = new WeakSet<object>();

/** The exception that a `LimitErrorBody` stands for, under the name of the breaker that called, or else nothing. */
export function relayedFrom(body: unknown, policy: string, status?: unknown): e.LimitException | undefined {
  const { retryAfter, statusCode, code } = Object(body) as e.LimitErrorBody;
  const type = EXCEPTIONS_BY_NAME.get(nameOf({ statusCode, code }));
  if (!type || (status !== undefined && status !== statusCode)) return undefined;
  const retryAfterMs = Number.isSafeInteger(retryAfter) && retryAfter! >= 0 ? retryAfter! * 1000 : undefined;
  const exception =
    code === 'COST_TOO_HIGH' ? new type(policy, Infinity, true) : new type(policy, retryAfterMs);
  relayed.add(exception);
  return exception;
}

/** The answer to a HEAD has no body. Its 429 can only be a limit's, whereas a 503 may have any cause. */
export const bodyOfHead = (retryAfter: unknown): object => ({
  statusCode: 429,
  code: 'RATE_LIMITED',
  retryAfter: Number(retryAfter ?? NaN),
});

/** By gRPC's RESOURCE_EXHAUSTED, UNAVAILABLE and DEADLINE_EXCEEDED. */
const STATUS_BY_GRPC_CODE: Record<number, number> = { 8: 429, 14: 503, 4: 504 };

/** The same for what a `ClientProxy` or a gRPC client fails with, or axios at an internal service. Never throws. */
export function relayedBy(
  error: unknown,
  { name: policy, settings }: { readonly name: string; readonly settings: { readonly internal: boolean } },
): e.LimitException | undefined {
  try {
    const { status, code, metadata, response } = Object(error);
    const body =
      response?.config?.method === 'head' ? bodyOfHead(response.headers['retry-after']) : response?.data;
    if (settings.internal && body) return relayedFrom(body, policy, response.status);
    if (status === 'error') return relayedFrom(error, policy);
    if (typeof code !== 'number' || typeof metadata?.get !== 'function') return undefined;
    const [name, retryAfter] = [metadata.get('code')[0], Number(metadata.get('retry-after')[0])];
    return relayedFrom({ statusCode: STATUS_BY_GRPC_CODE[code], code: name, retryAfter }, policy);
  } catch {
    // A getter of the error threw. The call must still end with its own error.
    return undefined;
  }
}

/** Has an exception of this service go to its caller in the library's own shape, as another service's does. */
export const relay = (exception: e.LimitException): void => void relayed.add(exception);

export const isRelayed = (error: unknown): error is e.LimitException => relayed.has(error as object);
