import type { Observable } from 'rxjs';
import type { RequestContext } from '../../context/request-context.js';
import type { CallEvent, CallType, TraceEvent } from '../../events.js';
import { LimitException } from '../../exceptions.js';
import type { Clock } from '../../time/clock.js';
import type { BreakerCore } from '../breaker-core.js';
import type { Partition } from '../circuit/partition.js';
import type { Outcome, Verdict } from '../failures/verdict.js';
import { readResultKey } from '../wrappers/results.js';
import type { CallPolicy, Work } from './work.js';

/** Who gets what a call gives: values and then their end, or an error. A promise's call gives one value. */
export interface Receiver {
  next(value: unknown, verdict: Verdict): void;
  complete(): void;
  error(error: unknown, verdict: Verdict): void;
}

/** An attempt, or a wrapper around one. */
export interface Layer {
  start(receiver: Receiver): void;
  /** The receiver wants no more, and gets no more. */
  leave(reason: unknown): void;
}

type Details = Pick<CallEvent, 'durationMs' | 'error' | 'attempt' | 'delayMs'>;

/** What all the layers of one protected call know of it, and how they report on it. */
export class Call {
  readonly clock: Clock;
  readonly partition: Partition;
  readonly signal: AbortSignal | undefined;
  readonly request: RequestContext | undefined;
  /** The call's own. */
  readonly deadlineAt: number | undefined;
  /** Present if `merge` or `lastGood` applies. */
  readonly resultKey: string | undefined;
  /** The call that does its work: itself, unless it is merged. */
  servedBy: Call = this;
  /** Whether one of its own attempts has started the work. */
  hasRun = false;

  constructor(
    readonly breaker: BreakerCore,
    readonly policy: CallPolicy,
    readonly work: Work,
    /** Present if the caller gets a stream: makes one of whatever the work or the fallback gives. */
    readonly streamOf?: (source: unknown) => Observable<unknown>,
  ) {
    const { key, deadlineMs = Infinity } = work;
    this.clock = breaker.runtime.clock;
    this.partition = breaker.circuits.get(key);
    this.signal = work.signal;
    this.request = breaker.runtime.requests.current();
    this.deadlineAt = deadlineMs < Infinity ? this.clock.now() + deadlineMs : undefined;
    this.resultKey =
      policy.merge || policy.lastGood ? readResultKey(work.resultKey, key, policy.kind) : undefined;
  }

  /** Read for each attempt, since an override may change it. 0 is off. */
  get timeoutMs(): number {
    return this.policy.timeout ?? this.breaker.settings.timeout ?? this.policy.defaultTimeoutMs;
  }

  /** When the caller stops waiting, by its own deadline or its request's. */
  get givesUpAt(): number {
    return Math.min(this.deadlineAt ?? Infinity, this.request?.deadline.at ?? Infinity);
  }

  get isCancelled(): boolean {
    return this.signal?.aborted || this.request?.abortReason !== undefined;
  }

  /** Whether nothing may start. A deadline's timer fires later, as answers are read first. */
  get isGivenUp(): boolean {
    return this.isCancelled || (this.deadlineAt !== undefined && this.deadlineAt <= this.clock.now());
  }

  /** The same call, as one that belongs to no caller or request. */
  detached(): Call {
    const nobodys = { signal: undefined, request: undefined, deadlineAt: undefined };
    return Object.assign(Object.create(Call.prototype), this, nobodys);
  }

  /** Once the work has run, not even another call's refusal may tell the caller that nothing was done. */
  correct(error: unknown): unknown {
    return this.hasRun && error instanceof LimitException ? Object.assign(error, { neverRan: false }) : error;
  }

  /** Counts an attempt, and tells those who listen. */
  count({ verdict, result, at, durationMs }: Outcome): void {
    const { breaker } = this;
    if (breaker.passive) return;
    breaker.calls[verdict.event]++;
    if (durationMs !== undefined && verdict.counts !== 'ignored')
      breaker.latency.record(at, durationMs, breaker.settings, verdict.counts === 'success');
    if (breaker.runtime.events.calls.observed)
      this.emit(verdict.event, at, { durationMs, error: verdict.gives === 'value' ? undefined : result });
  }

  /** The same for something that begins. To be called in the caller's async context, like `refuse` and `trace`. */
  announce(type: CallType & TraceEvent['type'], details: Details = {}): void {
    const { breaker } = this;
    this.trace(type, { attempt: details.attempt, delayMs: details.delayMs });
    if (breaker.passive) return;
    breaker.calls[type]++;
    if (breaker.runtime.events.calls.observed) this.emit(type, this.clock.now(), details);
  }

  refuse(refusal: LimitException): LimitException {
    this.trace('refusal', { code: refusal.code, retryAfterMs: refusal.retryAfterMs });
    return refusal;
  }

  trace(type: TraceEvent['type'], attributes: TraceEvent['attributes']): void {
    const { traces } = this.breaker.runtime.events;
    if (traces.observed) traces.next({ type, policy: this.breaker.name, attributes });
  }

  private emit(type: CallType, at: number, { durationMs, error, attempt, delayMs }: Details): void {
    const event: CallEvent = { at, name: this.breaker.name, type };
    if (this.partition.key !== undefined) event.key = this.partition.key;
    if (durationMs !== undefined) event.durationMs = durationMs;
    if (error !== undefined) event.error = error;
    if (attempt !== undefined) event.attempt = attempt;
    if (delayMs !== undefined) event.delayMs = delayMs;
    this.breaker.runtime.events.calls.next(event);
  }
}
