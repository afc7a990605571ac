import type { z } from 'zod';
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
import { hedgeSchema, lastGoodSchema, retrySchema } from '../config/breaker-schema.js';
import { parse } from '../config/problems.js';
import * as v from '../config/values.js';
import { headersFor } from '../context/wire.js';
import { isAsyncIterable } from '../maybe-async.js';

const limitNames = v.value("a limit's name, or a list of names", (input) => {
  const names = [input].flat();
  return names.every((name) => typeof name === 'string') ? names.map((name) => name.trim()) : undefined;
});

const clientSchema = v
  .fields(
    v.optional({
      fallback: v.callback<(error: unknown, request: unknown) => unknown>('(error, request) => result'),
      retry: retrySchema,
      hedge: hedgeSchema,
      deadline: v.orFunction(
        "false, a duration such as '1.5s', or a function of the request",
        (input) => v.durationOrOff.safeParse(input).data,
      ),
      pace: limitNames,
      key: v.orFunction("'host', or a function of the request", (input) =>
        v.choiceOf<'host'>(['host'], input),
      ),
      merge: v.flag,
      lastGood: lastGoodSchema,
      resultKey: v.callback<(request: unknown) => unknown>('(request) => string'),
    }),
  )
  .refine(({ merge, lastGood, resultKey }) => resultKey || !(merge || lastGood), {
    path: ['resultKey'],
    error: 'merge and lastGood need a function of the request that names all that its response depends on',
  });

/** One call of a client, as only its own protocol knows it. */
export interface Outgoing extends Pick<
  Work,
  'signal' | 'canRepeat' | 'canFallBack' | 'discard' | 'copy' | 'statusOf'
> {
  /** What the options' functions get. It is read only for them. */
  readonly request: unknown;
  /** For `key: 'host'`. */
  readonly host: string | undefined;
  /** Whether its answers, and even its errors, hold a stream, which no two callers can share. */
  readonly givesStream?: boolean;
  /** `context` has the headers that hand the request's context on, if they are to be sent. */
  send(attempt: RunningAttempt, context: Record<string, string> | undefined): unknown;
}

const IDEMPOTENT_METHODS = new Set(['GET', 'HEAD', 'OPTIONS', 'TRACE', 'PUT', 'DELETE', 'QUERY']);

/** Such a body is spent by the first attempt. */
export const isStreamed = (body: unknown): boolean => isStream(Object(body)) || isAsyncIterable(body);

/** The rule for HTTP. */
export const isRepeatable = (method: string, hasIdempotencyKey: boolean, body: unknown): boolean =>
  (hasIdempotencyKey || IDEMPOTENT_METHODS.has(method.toUpperCase())) && !isStreamed(body);

/** What all protected clients have in common: a breaker, checked options and the way into a call. */
export class Client {
  readonly breaker: BreakerCore;
  readonly settings: z.output<typeof clientSchema>;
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

  /** Gives a promise or an Observable, by the client's kind. Throws what the options' functions throw. */
  call(outgoing: Outgoing): unknown {
    const { key, deadline, resultKey, fallback } = this.settings;
    const isComputed = typeof deadline === 'function';
    return protect(this.breaker, this.policy, {
      key: key ? readCircuitKey(key === 'host' ? outgoing.host : key(outgoing.request)) : this.key,
      deadlineMs: isComputed ? readDeadline(deadline, undefined, [outgoing.request]) : deadline || undefined,
      resultKey: outgoing.givesStream ? undefined : resultKey?.(outgoing.request),
      fallback: fallback && ((error) => fallback(error, outgoing.request)),
      signal: outgoing.signal,
      canFallBack: outgoing.canFallBack,
      discard: outgoing.discard,
      copy: outgoing.copy,
      statusOf: outgoing.statusOf,
      pace: this.pace,
      canRepeat: outgoing.canRepeat,
      run: (attempt) => outgoing.send(attempt, this.contextFor(attempt)),
    });
  }

  private contextFor(attempt: RunningAttempt): Record<string, string> | undefined {
    const { runtime, name, settings } = this.breaker;
    const context = settings.internal ? runtime.requests.current() : undefined;
    return context && headersFor(context, name, attempt.remainingMs);
  }
}
