import { CallTimeoutException } from '../../exceptions.js';
import type { Timer } from '../../time/timer-heap.js';
import { Admission, type Candidate } from '../admission/admission.js';
import { AttemptSignal } from './attempt-signal.js';
import { isTimeout, judgeError, judgeRefusal, judgeValue } from '../failures/judge.js';
import { IGNORED, Outcome, SUCCESS, TIMEOUT, type Verdict } from './outcome.js';
import { type RetryPlan, waitForRetry } from '../retry/retry.js';
import { type CallSetup, type RunningAttempt, timeoutOf } from './work.js';

/** The call that an attempt belongs to. */
export interface AttemptOwner extends CallSetup {
  /** Whether something other than a timeout may end an attempt before its work does. */
  readonly canInterrupt: boolean;
  /** Whether the deadline has passed. Its timer fires later than that, as answers are read first. */
  readonly isOverdue: boolean;
  /** Runs the work, and tells the attempt how it goes. */
  onStart(attempt: Attempt): void;
  /** After a value the attempt goes on until the owner ends it. After an error it has ended. */
  onOutcome(attempt: Attempt, outcome: Outcome): void;
}

/** The subscription of an attempt that gives a stream. */
export interface Feed {
  /** Lets its values through to the caller. */
  open(): void;
  close(reason: unknown): void;
}

/** Times an attempt to its first value. */
class Stopwatch {
  private stoppedAt: number | undefined = undefined;

  constructor(
    readonly startedAt: number,
    readonly weight: number,
  ) {}

  /** Gives the milliseconds until it was first stopped. */
  stop(now: number): number {
    return (this.stoppedAt ??= now) - this.startedAt;
  }
}

/** One try of a call, from its admission to its end. It is counted exactly once. */
export class Attempt implements RunningAttempt, Candidate {
  /** A stream is `counted` before its end if its first value already decides how it counts. */
  private phase: 'waiting' | 'running' | 'answered' | 'counted' | 'ended' = 'waiting';
  private readonly admission: Admission;
  private stopwatch: Stopwatch | undefined = undefined;
  private timeout: Timer | undefined = undefined;
  private ownSignal: AttemptSignal | undefined = undefined;
  private feed: Feed | undefined = undefined;

  constructor(
    private readonly call: AttemptOwner,
    readonly number: number,
  ) {
    this.admission = new Admission(call, this);
  }

  get signal(): AbortSignal {
    return (this.ownSignal ??= new AttemptSignal()).joinedWith(this.call.work.signal);
  }

  get isWaiting(): boolean {
    return this.phase === 'waiting';
  }

  get hasEnded(): boolean {
    return this.phase === 'ended';
  }

  get isOverdue(): boolean {
    return this.call.isOverdue;
  }

  get isProbe(): boolean {
    return this.admission.isProbe;
  }

  /** Asks for admission: a retry when it is due, and any other attempt at once. */
  begin(retry?: RetryPlan): void {
    const { admission } = this;
    if (retry?.delayMs) admission.proceedAfter(waitForRetry(this.call, retry, admission.signal));
    else admission.proceed();
  }

  onAdmitted(): void {
    const { call } = this;
    const { breaker } = call;
    const { clock } = breaker.runtime;
    const timeoutMs = timeoutOf(call);
    const weight = breaker.weighDuration(timeoutMs > 0 || call.canInterrupt);
    const now = weight > 0 ? clock.now() : undefined;
    this.phase = 'running';
    breaker.inFlight++;
    if (this.number === 1) breaker.retryBudget.earn(now);
    if (now !== undefined) this.stopwatch = new Stopwatch(now, weight);
    if (timeoutMs > 0) this.setTimeout(now! + timeoutMs);
    try {
      call.onStart(this);
    } catch (error) {
      this.fail(error);
    }
  }

  onRefused(error: unknown): void {
    if (this.isWaiting) this.conclude(judgeRefusal(error), error);
  }

  /** Takes the work's value, or the first of a stream. */
  answer(value: unknown): void {
    if (!this.hasEnded) this.conclude(judgeValue(this.call, value), value);
  }

  fail(error: unknown): void {
    if (!this.hasEnded) this.conclude(judgeError(this.call, error), error);
  }

  /** The work has begun to answer its client, which is as good as a stream's first value. */
  respond(isGood: boolean): void {
    if (this.phase === 'running') this.markAnswered(this.outcome(isGood ? SUCCESS : IGNORED, undefined));
  }

  /** Like a stream that is left after a value, it is a success, though its work will now fail to write. */
  onClientLeft(): void {
    if (this.phase !== 'answered') return;
    this.phase = 'counted';
    this.count(this.outcome(SUCCESS, undefined));
  }

  attach(feed: Feed): void {
    if (this.hasEnded) feed.close(undefined);
    else this.feed = feed;
  }

  openFeed(): void {
    this.feed?.open();
  }

  /** Gives the attempt up, and tells its work to stop. */
  abandon(reason: unknown): void {
    if (this.hasEnded) return;
    // If it had answered by then, the dependency did its part.
    const verdict = this.isWaiting ? IGNORED : this.phase === 'running' ? this.blame(reason) : SUCCESS;
    this.end(this.outcome(verdict, reason), true);
  }

  /** Ends the attempt, by default as a success. */
  end(outcome = this.outcome(SUCCESS, undefined), abortsWork = false): void {
    const { phase } = this;
    if (phase === 'ended') return;
    this.phase = 'ended';
    const { breaker } = this.call;
    breaker.runtime.clock.clearTimer(this.timeout);
    if (phase !== 'waiting') breaker.inFlight--;
    this.admission.release();
    if (phase !== 'counted') this.count(outcome);
    if (abortsWork) (this.ownSignal ??= new AttemptSignal()).abort(outcome.result);
    this.feed?.close(abortsWork ? outcome.result : undefined);
  }

  /** Someone else's timeout counts, unless it was so short that a healthy dependency would have missed it too. */
  private blame(reason: unknown): Verdict {
    if (!this.stopwatch || !isTimeout(reason)) return IGNORED;
    const { runtime, latency } = this.call.breaker;
    const ranMs = runtime.clock.now() - this.stopwatch.startedAt;
    return ranMs < (latency.successes.median ?? 0) ? IGNORED : TIMEOUT;
  }

  private setTimeout(dueAt: number): void {
    const { breaker } = this.call;
    this.timeout = breaker.runtime.clock.setTimeLimit(dueAt, () =>
      this.conclude(TIMEOUT, new CallTimeoutException(breaker.name)),
    );
  }

  /** The timeout runs on while an async rule judges, as such a rule may be reading the body. */
  private conclude(verdict: Verdict | Promise<Verdict>, result: unknown): void {
    if (verdict instanceof Promise) return this.concludeLater(verdict, result);
    const outcome = this.outcome(verdict, result);
    if (verdict.gives !== 'value') this.end(outcome, verdict === TIMEOUT);
    // The owner ends a promise's success at once. Any other value leaves the attempt running for now.
    else if (this.feed || verdict !== SUCCESS) this.markAnswered(outcome);
    this.call.onOutcome(this, outcome);
  }

  private concludeLater(verdict: Promise<Verdict>, result: unknown): void {
    void verdict.then((known) => this.hasEnded || this.conclude(known, result));
  }

  private markAnswered(outcome: Outcome): void {
    if (this.hasEnded || this.phase === 'counted') return;
    this.call.breaker.runtime.clock.clearTimer(this.timeout);
    this.admission.onFirstValue();
    const { counts } = outcome.verdict;
    // A stream may never end, so its first value settles a probe.
    const isDecided = counts === 'failure' || (counts === 'success' && this.isProbe);
    this.phase = isDecided ? 'counted' : 'answered';
    if (isDecided) this.count(outcome);
  }

  private count(outcome: Outcome): void {
    this.admission.record(outcome);
    this.call.breaker.count(this.call.partition, outcome);
  }

  private outcome(verdict: Verdict, result: unknown): Outcome {
    const { stopwatch } = this;
    const now = this.call.breaker.runtime.clock.now();
    return new Outcome(verdict, result, now, stopwatch?.stop(now), stopwatch?.weight ?? 0);
  }
}
