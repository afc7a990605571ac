// How a request's context is written in headers or metadata. Every transport uses the same names.
import { choiceOf, numberOf, within } from '../config/values.js';
import { PRIORITIES, type PriorityLevel, type RequestContext } from './request-context.js';

export const TIMEOUT_HEADER = 'x-request-timeout-ms';
const PRIORITY_HEADER = 'x-request-priority';
const LATER_CALL_HEADER = 'x-request-later-call';
const UNTRUSTED_HEADER = 'x-request-timeout-untrusted';
const ENVOY_TIMEOUT_HEADER = 'x-envoy-expected-rq-timeout-ms';

/** Such an HTTP request has no body, and changes nothing. */
export const isGetOrHead = ({ method }: { method?: unknown }): boolean =>
  method === 'GET' || method === 'HEAD';

/** What a caller asks for, before it is known whether to believe it. */
export interface Terms {
  /** `Infinity` if it names none. */
  readonly timeoutMs: number;
  /** Whether the caller only hands on the time of one that it does not trust. */
  readonly isStrangers: boolean;
  readonly priority: PriorityLevel | undefined;
  readonly isLaterCall: boolean;
}

/** Takes headers by their names in lower case. A malformed value is ignored. */
export function readTerms(headers: Record<string, unknown>): Terms {
  const milliseconds = (name: string, least: number): number =>
    within(numberOf(headers[name]), least, Infinity) ?? Infinity;
  return {
    // To Envoy, 0 means no limit.
    timeoutMs: Math.min(milliseconds(TIMEOUT_HEADER, 0), milliseconds(ENVOY_TIMEOUT_HEADER, 1)),
    isStrangers: numberOf(headers[UNTRUSTED_HEADER]) === 1,
    priority: choiceOf(PRIORITIES, headers[PRIORITY_HEADER]),
    isLaterCall: numberOf(headers[LATER_CALL_HEADER]) === 1,
  };
}

/** The headers of a call that is made for this request, to the dependency of a breaker, within `limitMs`. */
export function headersFor(
  context: RequestContext,
  breaker = '',
  limitMs = Infinity,
): Record<string, string> {
  const { remainingMs, priority } = context;
  const headers: Record<string, string> = { [PRIORITY_HEADER]: priority };
  // Rounded up, so that the caller gives up first, and knows whose deadline it was.
  if (remainingMs < Infinity) headers[TIMEOUT_HEADER] = String(Math.ceil(Math.min(remainingMs, limitMs)));
  if (context.deadline.isStrangers && remainingMs <= limitMs) headers[UNTRUSTED_HEADER] = '1';
  if (context.continues(breaker)) headers[LATER_CALL_HEADER] = '1';
  return headers;
}
