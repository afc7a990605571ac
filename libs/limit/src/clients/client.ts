import type { Breaker } from '../breakers/breaker.js';
import type { BreakerCore } from '../breakers/breaker-core.js';
import { coreOf } from '../breakers/breaker-handle.js';
import { protect } from '../breakers/call/protect.js';
import {
  type CallKind,
  type CallPolicy,
  policyOf,
  type RunningAttempt,
  type Work,
} from '../breakers/call/work.js';
import { readCircuitKey } from '../breakers/circuit/circuit-key.js';
import { readDeadline } from '../breakers/execute-options.js';
import { isStream } from '../breakers/retry/stream-arguments.js';
import { Results } from '../breakers/wrappers/results.js';
import { parse } from '../config/problems.js';
import { headersFor } from '../context/wire.js';
import { isAsyncIterable } from '../maybe-async.js';
import { clientSchema, type ClientSettings } from './client-schema.js';

/** One call of a client, as only its own protocol knows it. */
export interface Outgoing extends Pick<Work, 'signal' | 'canFallBack' | 'discard' | 'copy'> {
  /** What the options' functions get. It is read only for them. */
  readonly request: unknown;
  /** For `key: 'host'`. */
  readonly host: string | undefined;
  /** Whether it is safe to send twice. */
  readonly isRepeatable: boolean;
  /** `context` has the headers that hand the request's context on, if they are to be sent. */
  send(attempt: RunningAttempt, context: Record<string, string> | undefined): unknown;
}

const IDEMPOTENT_METHODS = new Set(['GET', 'HEAD', 'OPTIONS', 'TRACE', 'PUT', 'DELETE', 'QUERY']);

/** The rule for HTTP. A body that is a stream, of Node or of the web, is spent by the first attempt. */
export const isRepeatable = (method: string, hasIdempotencyKey: boolean, body: unknown): boolean =>
  (hasIdempotencyKey || IDEMPOTENT_METHODS.has(method.toUpperCase())) &&
  !isStream(Object(body)) &&
  !isAsyncIterable(body);

/** What all protected clients have in common: a breaker, checked options and the way into a call. */
export class Client {
  readonly breaker: BreakerCore;
  readonly settings: ClientSettings;
  private readonly key: string | undefined;
  private readonly policy: CallPolicy;
  private readonly pace: Work['pace'];

  /** `name` is that of the function which the user called. */
  constructor(name: string, breaker: Breaker, options: unknown, kind: CallKind = 'promise') {
    ({ core: this.breaker, key: this.key } = coreOf(breaker));
    this.settings = parse(clientSchema, options ?? {}, name);
    const { retry, hedge, merge, lastGood, pace = [] } = this.settings;
    this.policy = policyOf({ kind, retry, hedge, merge, lastGood, results: new Results() });
    if (pace.length === 0) return;
    const pacer = this.breaker.runtime.limits.pacer(pace);
    const [keys, costs] = [pace.map(() => 'global'), pace.map(() => 1)];
    this.pace = (waiter) => pacer.take(keys, costs, waiter);
  }

  get isInternal(): boolean {
    return this.breaker.settings.internal;
  }

  /** Gives a promise or an Observable, by the client's kind. Throws what the options' functions throw. */
  call(outgoing: Outgoing): unknown {
    const { key, deadline, resultKey, fallback } = this.settings;
    const isComputed = typeof deadline === 'function';
    return protect(this.breaker, this.policy, {
      key: key ? readCircuitKey(key === 'host' ? outgoing.host : key(outgoing.request)) : this.key,
      deadlineMs: isComputed ? readDeadline(deadline, undefined, [outgoing.request]) : deadline || undefined,
      resultKey: resultKey?.(outgoing.request),
      fallback: fallback && ((error) => fallback(error, outgoing.request)),
      signal: outgoing.signal,
      canFallBack: outgoing.canFallBack,
      discard: outgoing.discard,
      copy: outgoing.copy,
      pace: this.pace,
      canRepeat: () => outgoing.isRepeatable,
      run: (attempt) => outgoing.send(attempt, this.contextFor(attempt)),
    });
  }

  private contextFor(attempt: RunningAttempt): Record<string, string> | undefined {
    const { runtime, name } = this.breaker;
    const context = this.isInternal ? runtime.requests.current() : undefined;
    return context && headersFor(context, name, attempt.remainingMs);
  }
}
