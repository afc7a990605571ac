// Another service's exception, known again by the body that this library gave it.
import * as e from '../exceptions.js';

type Make = (policy: string, retryAfterMs: number | undefined) => e.LimitException;

const MAKERS: readonly Make[] = [
  ...[
    e.RateLimitException,
    e.CircuitOpenException,
    e.BulkheadFullException,
    e.PaceExceededException,
    e.StorageUnavailableException,
    e.LookupUnavailableException,
    e.OverloadedException,
    e.CallTimeoutException,
    e.ShuttingDownException,
  ].map(
    (Exception): Make =>
      (policy, retryAfterMs) =>
        new Exception(policy, retryAfterMs),
  ),
  (policy) => new e.RateLimitException(policy, Infinity, true),
  (policy) => new e.PaceExceededException(policy, Infinity, true),
];

const nameOf = ({ statusCode, code }: { statusCode?: unknown; code?: unknown }): string =>
  typeof statusCode === 'number' && typeof code === 'string' ? `${statusCode} ${code}` : '';

const MAKERS_BY_NAME = new Map(MAKERS.map((make) => [nameOf(make('', undefined).getResponse()), make]));
const relayed = new WeakSet<object>();

/** The exception that a `LimitErrorBody` stands for, under the name of the breaker that called, or else nothing. */
export function relayedFrom(body: unknown, policy: string, status?: unknown): e.LimitException | undefined {
  const { retryAfter, ...rest } = Object(body) as Partial<e.LimitErrorBody>;
  if (status !== undefined && status !== rest.statusCode) return undefined;
  const hasTime = Number.isSafeInteger(retryAfter) && retryAfter! >= 0;
  const exception = MAKERS_BY_NAME.get(nameOf(rest))?.(policy, hasTime ? retryAfter! * 1000 : undefined);
  if (exception) relayed.add(exception);
  return exception;
}

/** By gRPC's RESOURCE_EXHAUSTED, UNAVAILABLE and DEADLINE_EXCEEDED. */
const STATUS_BY_GRPC_CODE: Record<number, number> = { 8: 429, 14: 503, 4: 504 };

/** The same for what a `ClientProxy` or a gRPC client fails with, or axios at an internal service. Never throws. */
export function relayedBy(
  error: unknown,
  { name: policy, settings }: { readonly name: string; readonly settings: { readonly internal: boolean } },
): e.LimitException | undefined {
  try {
    const { status, code, metadata, response } = Object(error);
    if (settings.internal && response?.data) return relayedFrom(response.data, policy, response.status);
    if (status === 'error') return relayedFrom(error, policy);
    if (typeof code !== 'number' || typeof metadata?.get !== 'function') return undefined;
    const trailer = (name: string): unknown => metadata.get(name)[0];
    const body = {
      statusCode: STATUS_BY_GRPC_CODE[code],
      code: trailer('code'),
      retryAfter: Number(trailer('retry-after')),
    };
    return relayedFrom(body, policy);
  } catch {
    // A getter of the error threw. The call must still end with its own error.
    return undefined;
  }
}

/** Has an exception of this service go to its caller in the library's own shape, as another service's does. */
export const relay = (exception: e.LimitException): void => void relayed.add(exception);

export const isRelayed = (error: unknown): error is e.LimitException => relayed.has(error as object);
