import { defaultIfEmpty, isObservable, Observable, takeLast, takeUntil } from 'rxjs';
import { relayedBy } from '../../context/relayed.js';
import { REQUEST_POLICY } from '../../context/request-context.js';
import { CallTimeoutException, LimitException } from '../../exceptions.js';
import type { MaybePromise } from '../../maybe-async.js';
import type { Timer } from '../../time/timer-heap.js';
import { type Candidate, Tickets } from '../admission/tickets.js';
import {
  isCutShort,
  judgeError,
  judgeGiveUp,
  judgeRefusal,
  judgeRest,
  judgeValue,
} from '../failures/judge.js';
import {
  EXCUSED,
  IGNORED,
  type Outcome,
  SUCCESS,
  TIMEOUT,
  uncounted,
  type Verdict,
} from '../failures/verdict.js';
import { AttemptSignal } from './attempt-signal.js';
import type { Call, Layer, Receiver } from './call.js';
import { cancelBody, isResponse, mustRead, read } from './responses.js';
import { unsubscribeFor } from './streams.js';
import type { RunningAttempt } from './work.js';

/** The result of a retry whose work, by the time that it was due, could not run again. */
export const UNREPEATABLE = new DOMException('The work cannot be repeated', 'AbortError');
const NOTHING = Symbol('nothing');

/** Chooses among the attempts of a call that may make several. */
export interface Referee {
  onStart(attempt: Attempt): void;
  /** Its first value or its error, which the receiver gets only if the referee calls `deliver`. */
  onOutcome(attempt: Attempt, outcome: Outcome): void;
}

/** One try of a call: it collects its tickets, runs the work, has the result judged, and is counted exactly once. */
export class Attempt implements Layer, RunningAttempt, Candidate {
  readonly tickets: Tickets;
  /**
   * One that has a value is `counted` before its end if that value already decides how it counts. An `orphaned`
   * attempt has been counted and told to stop, and keeps its slots until its work has.
   */
  phase: 'waiting' | 'running' | 'answered' | 'counted' | 'orphaned' | 'ended' = 'waiting';
  /** Until it has left, or has had all. */
  protected receiver: Receiver | undefined = undefined;
  private startedAt: number | undefined = undefined;
  /** Until the first value. */
  private durationMs: number | undefined = undefined;
  private timeout: Timer | undefined = undefined;
  private ownSignal: AttemptSignal | undefined = undefined;
  private unsubscribe: (() => void) | undefined = undefined;
  /** The work's value, until the receiver has it. */
  private held: unknown = NOTHING;
  /** Gives the error, if any, of the work that goes on after its result. */
  private rest: Promise<unknown> | undefined = undefined;

  constructor(
    protected readonly call: Call,
    readonly number: number,
    private referee: Referee | undefined,
  ) {
    this.tickets = new Tickets(call, this);
  }

  get signal(): AbortSignal {
    return (this.ownSignal ??= new AttemptSignal()).joinedWith(this.call);
  }

  get remainingMs(): number {
    const dueAt = Math.min(this.timeout?.dueAt ?? Infinity, this.call.givesUpAt);
    return Math.max(0, dueAt - this.call.clock.now());
  }

  get hasWaited(): boolean {
    return this.tickets.hasWaited;
  }

  extend(): (error?: unknown) => void {
    let end!: (error?: unknown) => void;
    this.rest = new Promise((resolve) => (end = resolve));
    return end;
  }

  onProgress(): void {
    this.call.partition.bodySilence.onAnswer(this.call.clock.now());
  }

  start(receiver: Receiver, delay?: Promise<void>): void {
    this.receiver = receiver;
    if (delay) this.tickets.collectAfter(delay);
    else this.tickets.collect();
  }

  onRefused(error: unknown): void {
    if (this.phase === 'waiting') this.conclude(judgeRefusal(error), error);
  }

  onAdmitted(): void {
    const { call } = this;
    const { breaker, clock, timeoutMs } = call;
    if (this.number > 1 && call.work.canRepeat?.(false) === false)
      return this.conclude(EXCUSED, UNREPEATABLE);
    const now = (this.startedAt = clock.now());
    this.phase = 'running';
    call.hasRun = true;
    breaker.inFlight++;
    call.partition.silence.awaited++;
    if (this.number === 1) breaker.retryBudget.earn(now);
    if (timeoutMs > 0) this.timeout = clock.setTimeLimit(now + timeoutMs, this.timeOut.bind(this));
    try {
      this.referee?.onStart(this);
      this.follow(call.work.run(this));
    } catch (error) {
      this.fail(error);
    }
  }

  /** Gives the receiver this outcome. The referee has no say in what follows it. */
  deliver(outcome: Outcome): void {
    this.referee = undefined;
    if (outcome.verdict.gives === 'value') {
      this.held = NOTHING;
      this.give(outcome);
    } else {
      // Rejecting before the caller has attached its handler would send Node down its slow path for unhandled rejections.
      void Promise.resolve(outcome).then(this.giveError.bind(this));
    }
  }

  /** Gives the attempt up, and tells its work to stop. */
  leave(reason: unknown): void {
    const { phase, call } = this;
    if (!this.receiver) return;
    this.receiver = this.referee = undefined;
    if (phase === 'ended') return this.held === NOTHING ? undefined : this.stopWork(reason);
    // If it had answered by then, the dependency did its part.
    const verdict =
      phase === 'answered'
        ? SUCCESS
        : phase === 'running'
          ? judgeGiveUp(call, this.startedAt!, reason)
          : IGNORED;
    const outcome = this.outcome(verdict, reason);
    if (!this.outlives(reason)) return this.end(outcome, true);
    this.phase = 'orphaned';
    this.count(outcome);
    this.stopWork(reason);
  }

  /** Frees all that it holds, by default as a success. */
  end(outcome = this.outcome(SUCCESS, undefined), stopsWork = false): void {
    const { phase, call } = this;
    if (phase === 'ended') return;
    this.phase = 'ended';
    call.clock.clearTimer(this.timeout);
    if (phase !== 'waiting') call.breaker.inFlight--;
    this.tickets.release();
    if (phase !== 'counted' && phase !== 'orphaned') this.count(outcome);
    if (stopsWork) this.stopWork(outcome.result);
    if (this.unsubscribe) unsubscribeFor(stopsWork ? outcome.result : undefined, this.unsubscribe);
  }

  /** Waits for what the work has returned. */
  protected follow(returned: unknown): void {
    Promise.resolve(returned).then(this.settle.bind(this), this.fail.bind(this));
  }

  /** Takes the work's value, or the first of a stream. */
  protected answer(value: unknown): void {
    if (this.phase === 'orphaned') this.end();
    if (this.phase === 'ended') return this.discard(value);
    this.held = value;
    if (!isResponse(value) || !mustRead(this.call, value)) this.judge(value);
    else read(this.call, value).then(this.judge.bind(this), this.fail.bind(this));
  }

  protected fail(thrown: unknown): void {
    const { call, phase } = this;
    if (phase === 'ended') return;
    const error = relayedBy(thrown, call.breaker) ?? thrown;
    this.conclude(judgeError(call, error), error);
  }

  protected give(outcome: Outcome): void {
    const { receiver } = this;
    this.complete(outcome);
    receiver?.next(outcome.result, outcome.verdict);
    receiver?.complete();
  }

  /** The receiver has had all that it wants. */
  protected complete(outcome?: Outcome): void {
    this.receiver = undefined;
    if (!this.rest) this.end(outcome);
    else
      judgeRest(this.call, this.rest).then(
        ([verdict, error]) => this.end(this.outcome(verdict, error)),
        this.fail.bind(this),
      );
  }

  /** Unlike a kept subscription, this also stops a source that is still emitting from within `subscribe`. */
  protected untilEnded<T>(source: Observable<T>): Observable<T> {
    const ended = new Observable<void>((observer) => {
      this.unsubscribe = () => observer.next();
      if (this.phase === 'ended') observer.next();
    });
    return source.pipe(takeUntil(ended));
  }

  /** For `execute`, an Observable answers with its last value, as Nest has it do for a handler. */
  private settle(value: unknown): void {
    if (this.call.policy.kind !== 'last-value' || !isObservable(value)) return this.answer(value);
    if (this.phase !== 'running') return this.end();
    const last = value.pipe(takeLast(1), defaultIfEmpty(undefined));
    this.untilEnded(last).subscribe({ next: this.answer.bind(this), error: this.fail.bind(this) });
  }

  private judge(value: unknown): void {
    if (this.phase === 'ended') this.discard(value);
    else this.conclude(judgeValue(this.call, value), value);
  }

  /** The timeout runs on while an async rule judges, as such a rule may be reading the body. */
  private conclude(verdict: MaybePromise<Verdict>, result: unknown): void {
    const { phase } = this;
    if (verdict instanceof Promise) return void verdict.then((known) => this.conclude(known, result));
    if (phase === 'orphaned' || phase === 'ended') return this.end();
    const isExcused =
      verdict.counts === 'failure' && phase === 'running' && isCutShort(this.call, this.startedAt!, result);
    const outcome = this.outcome(isExcused ? uncounted(verdict) : verdict, result);
    if (verdict.gives === 'value') this.markAnswered(outcome);
    else this.end(outcome);
    this.submit(outcome);
  }

  private timeOut(): void {
    const error = new CallTimeoutException(this.call.breaker.name);
    const outcome = this.outcome(this.call.work.verdictOn?.(error) ?? TIMEOUT, error);
    this.end(outcome, true);
    this.submit(outcome);
  }

  private submit(outcome: Outcome): void {
    if (this.referee) this.referee.onOutcome(this, outcome);
    else this.deliver(outcome);
  }

  private markAnswered(outcome: Outcome): void {
    this.call.clock.clearTimer(this.timeout);
    // A stream may never end, so its first value settles a probe.
    const isDecided = outcome.verdict !== SUCCESS || this.tickets.isProbe;
    this.phase = isDecided ? 'counted' : 'answered';
    if (isDecided) this.count(outcome);
  }

  private giveError({ result, verdict }: Outcome): void {
    const { receiver } = this;
    this.leave(result);
    receiver?.error(this.call.correct(result), verdict);
  }

  /** A client can give its request up at will, and must not get round a bulkhead by that. */
  private outlives(reason: unknown): boolean {
    const isByRequest = reason instanceof LimitException && reason.policy === REQUEST_POLICY;
    return (
      isByRequest && this.phase === 'running' && (!this.unsubscribe || !!this.call.work.isUnstoppable?.())
    );
  }

  private stopWork(reason: unknown): void {
    const { held } = this;
    this.held = NOTHING;
    (this.ownSignal ??= new AttemptSignal()).abort(reason);
    if (held !== NOTHING) this.discard(held);
  }

  private discard(value: unknown): void {
    if (isResponse(value)) cancelBody(value);
    this.call.work.discard?.(value);
  }

  private count(outcome: Outcome): void {
    this.tickets.record(outcome);
    this.call.count(outcome);
  }

  /** The first outcome of work that has started is what ends its timing. */
  private outcome(verdict: Verdict, result: unknown): Outcome {
    const { clock, partition } = this.call;
    const at = clock.now();
    if (this.startedAt !== undefined && this.durationMs === undefined) {
      this.durationMs = at - this.startedAt;
      partition.silence.awaited--;
      if (verdict === SUCCESS) partition.silence.onAnswer(at);
      this.tickets.slot?.settle?.(verdict);
    }
    return { verdict, result, at, durationMs: this.durationMs };
  }
}
