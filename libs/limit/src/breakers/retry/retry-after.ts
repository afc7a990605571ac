import { numberOf } from '../../config/values.js';
import { errorChain, type Fields, header, headersOf, neverThrowing } from '../failures/error-chain.js';

/** An HTTP date in any of its three forms, or an ISO date. `Date.parse` alone would find a year in any text. */
const DATE = /^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? |\d{4}-\d\d-\d\dT)/i;
/** The oldest form of an HTTP date names no zone, and means GMT. */
const DATE_WITHOUT_ZONE = /:\d\d \d{4}$/;

/**
 * The milliseconds that a failure, thrown or returned, asks its caller to wait, or 0 if it names no delay.
 * `Infinity` is no delay either: it says that this one call must not be repeated.
 */
export const retryAfterMs = neverThrowing(0, (failure: unknown, now: number): number => {
  for (const link of errorChain(failure)) {
    const delayMs = delayInFields(link, now) ?? delayInHeaders(link, now);
    if (delayMs !== undefined) return Math.max(delayMs, 0);
  }
  return 0;
});

function delayInFields({ retryAfterMs, retryAfter }: Fields, now: number): number | undefined {
  if (retryAfterMs === Infinity) return Infinity;
  return milliseconds(retryAfterMs, 1) ?? secondsOrDate(retryAfter, now);
}

function delayInHeaders(failure: Fields, now: number): number | undefined {
  for (const headers of headersOf(failure)) {
    const delayMs =
      pushback(header(headers, 'grpc-retry-pushback-ms')) ??
      milliseconds(header(headers, 'retry-after-ms'), 1) ??
      secondsOrDate(header(headers, 'retry-after'), now);
    if (delayMs !== undefined) return delayMs;
  }
  return undefined;
}

/** In gRPC, a pushback that is negative or no number means "do not retry". */
function pushback(value: unknown): number | undefined {
  if (value === undefined || value === null) return undefined;
  const delayMs = milliseconds(value, 1) ?? -1;
  return delayMs < 0 ? Infinity : delayMs;
}

function secondsOrDate(value: unknown, now: number): number | undefined {
  if (typeof value !== 'string' || !DATE.test(value)) return milliseconds(value, 1000);
  return milliseconds(Date.parse(DATE_WITHOUT_ZONE.test(value) ? `${value} GMT` : value) - now, 1);
}

function milliseconds(value: unknown, unitMs: number): number | undefined {
  const delayMs = numberOf(value) * unitMs;
  return Number.isNaN(delayMs) ? undefined : Math.min(delayMs, Number.MAX_SAFE_INTEGER);
}
