import { HttpException } from '@nestjs/common';

/** What a client is told. It names no key and no breaker. */
export interface LimitErrorBody {
  statusCode: number;
  code: string;
  message: string;
  /** Whole seconds, rounded up. Absent when unknown, or when the call can never pass. */
  retryAfter?: number;
}

/** The base of every exception that the library throws at a caller. */
export abstract class LimitException extends HttpException {
  /** A stable name for the cause, such as `RATE_LIMITED`. */
  readonly code: string;
  /** The name of the limit or breaker. */
  readonly policy: string;
  /** Milliseconds until the call is worth repeating, where known; `Infinity` if it can never pass. */
  readonly retryAfterMs?: number;
  /** Whether the protected work was never started, so that it is safe to try again. False after a timeout or an earlier attempt. */
  readonly neverRan: boolean;

  protected constructor(
    statusCode: number,
    code: string,
    message: string,
    policy: string,
    retryAfterMs?: number,
  ) {
    const body: LimitErrorBody = { statusCode, code, message };
    if (retryAfterMs !== undefined && retryAfterMs < Infinity)
      body.retryAfter = Math.ceil(retryAfterMs / 1000);
    // Refusals are frequent and expected, and a stack trace costs ten times the rest of one.
    const { stackTraceLimit } = Error;
    Error.stackTraceLimit = 0;
    super(body, statusCode);
    Error.stackTraceLimit = stackTraceLimit;
    this.code = code;
    this.policy = policy;
    this.retryAfterMs = retryAfterMs;
    // A protected call corrects this, as it knows whether its work began.
    this.neverRan = code !== 'CALL_TIMEOUT' && code !== 'CLIENT_LEFT';
  }

  /** The body that the client receives. */
  override getResponse(): LimitErrorBody {
    return super.getResponse() as LimitErrorBody;
  }
}

const COST_TOO_HIGH = ['COST_TOO_HIGH', 'The cost is higher than the limit can ever admit'] as const;

/** 429 `RATE_LIMITED`: a limit refused the call. The code is `COST_TOO_HIGH` if no wait would make room for it. */
export class RateLimitException extends LimitException {
  constructor(policy: string, retryAfterMs?: number, isCostTooHigh = false) {
    const [code, message] = isCostTooHigh ? COST_TOO_HIGH : ['RATE_LIMITED', 'Too many requests'];
    super(429, code, message, policy, retryAfterMs);
  }
}

/** 503 `CIRCUIT_OPEN`: the circuit is open, or its probes are taken. Its `cause` is the last failure. */
export class CircuitOpenException extends LimitException {
  constructor(policy: string, retryAfterMs?: number, cause?: unknown) {
    super(503, 'CIRCUIT_OPEN', 'The service is temporarily unavailable', policy, retryAfterMs);
    // Not enumerable, like any error's cause, so that a filter which sends the whole exception leaves it out.
    if (cause !== undefined)
      Object.defineProperty(this, 'cause', {
        value: cause,
        enumerable: false,
        writable: true,
        configurable: true,
      });
  }
}

/** 503 `BULKHEAD_FULL`: every slot of the bulkhead is taken, and its queue is full. */
export class BulkheadFullException extends LimitException {
  constructor(policy: string, retryAfterMs?: number) {
    super(503, 'BULKHEAD_FULL', 'Too many calls are in progress', policy, retryAfterMs);
  }
}

/** 503 `PACE_EXCEEDED`: a paced call would have to wait longer than `maxWait`. The code may be `COST_TOO_HIGH` too. */
export class PaceExceededException extends LimitException {
  constructor(policy: string, retryAfterMs?: number, isCostTooHigh = false) {
    const [code, message] = isCostTooHigh ? COST_TOO_HIGH : ['PACE_EXCEEDED', 'Too many calls are waiting'];
    super(503, code, message, policy, retryAfterMs);
  }
}

/** 503 `STORAGE_UNAVAILABLE`: the storage is unavailable, and the call cannot do without it. */
export class StorageUnavailableException extends LimitException {
  constructor(policy: string, retryAfterMs?: number) {
    super(503, 'STORAGE_UNAVAILABLE', 'The limit storage is unavailable', policy, retryAfterMs);
  }
}

/** 503 `LOOKUP_UNAVAILABLE`: a calendar window's `lookup` has no answer for the key, so the call cannot be billed. */
export class LookupUnavailableException extends LimitException {
  constructor(policy: string, retryAfterMs?: number) {
    super(503, 'LOOKUP_UNAVAILABLE', "The limit's settings are unavailable", policy, retryAfterMs);
  }
}

/** 503 `OVERLOADED`: the app has more work than it can finish in time. `policy` is the load group. */
export class OverloadedException extends LimitException {
  constructor(policy: string, retryAfterMs?: number) {
    super(503, 'OVERLOADED', 'The service is overloaded', policy, retryAfterMs);
  }
}

/** 504 `CALL_TIMEOUT`: an attempt outlasted its `timeout`, or a call its `deadline`. */
export class CallTimeoutException extends LimitException {
  constructor(policy: string, retryAfterMs?: number) {
    super(504, 'CALL_TIMEOUT', 'The call timed out', policy, retryAfterMs);
  }
}

/** @internal 503 `SHUTTING_DOWN`: the app closed while the caller waited. */
export class ShuttingDownException extends LimitException {
  constructor(policy: string) {
    super(503, 'SHUTTING_DOWN', 'The service is shutting down', policy);
  }
}

/** @internal 499 `CLIENT_LEFT`: the client hung up, and the work for it is cancelled. Nobody receives it. */
export class ClientLeftException extends LimitException {
  constructor(policy: string) {
    super(499, 'CLIENT_LEFT', 'The client has left', policy);
  }
}
