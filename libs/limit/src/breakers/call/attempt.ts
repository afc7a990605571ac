import { relayedBy } from '../../context/relayed.js';
import { isStrangers, REQUEST_POLICY } from '../../context/request-context.js';
import { CallTimeoutException, LimitException } from '../../exceptions.js';
import type { MaybePromise } from '../../maybe-async.js';
import type { Timer } from '../../time/timer-heap.js';
import { type Candidate, Tickets } from '../admission/tickets.js';
import { isTimeout, judgeError, judgeRefusal, judgeValue } from '../failures/judge.js';
import { isImpatience } from '../failures/silence.js';
import {
  EXCUSED,
  IGNORED,
  SUCCESS,
  TIMEOUT,
  uncounted,
  type Outcome,
  type Verdict,
} from '../failures/verdict.js';
import { type RetrySchedule, waitForRetry } from '../retry/retry.js';
import { AttemptSignal } from './attempt-signal.js';
import { cancelBody, isResponse, mustRead, read } from './responses.js';
import { type CallSetup, deadlineOf, type RunningAttempt, timeoutOf } from './work.js';

/** The result of a retry whose work, by the time that it was due, could not run again. */
export const UNREPEATABLE = new DOMException('The work cannot be repeated', 'AbortError');
/** A dependency that was told the caller's deadline reports it about this much earlier, at most. */
const ECHO_MS = 5;
const NOTHING = Symbol('nothing');

/** The call that an attempt belongs to. */
export interface AttemptOwner {
  readonly call: CallSetup;
  /** Runs the work, and tells the attempt how it goes. */
  onStart(attempt: Attempt): void;
  /** After a value the attempt goes on until the owner ends it. After an error it has ended. */
  onOutcome(attempt: Attempt, outcome: Outcome): void;
}

/** The subscription of an attempt whose work is an Observable. */
export interface Feed {
  /** Lets its values through to the caller. */
  open?(verdict: Verdict): void;
  close(reason: unknown): void;
}

/** One try of a call, from its first ticket to its end. It is counted exactly once. */
export class Attempt implements RunningAttempt, Candidate {
  private readonly call: CallSetup;
  /**
   * A stream is `counted` before its end if its first value already decides how it counts. An `orphaned`
   * attempt has been counted and told to stop, and keeps its slots until its work has.
   */
  private phase: 'waiting' | 'running' | 'answered' | 'counted' | 'orphaned' | 'ended' = 'waiting';
  private readonly tickets: Tickets;
  private startedAt: number | undefined = undefined;
  /** Until the first value. */
  private durationMs: number | undefined = undefined;
  private timeout: Timer | undefined = undefined;
  private ownSignal: AttemptSignal | undefined = undefined;
  private feed: Feed | undefined = undefined;
  /** The work's value, until the caller has it. */
  private held: unknown = NOTHING;
  /** Gives the error, if any, of the work that goes on after its result. */
  private rest: Promise<unknown> | undefined = undefined;

  constructor(
    private readonly owner: AttemptOwner,
    readonly number: number,
  ) {
    this.call = owner.call;
    this.tickets = new Tickets(this.call, this);
  }

  get signal(): AbortSignal {
    return (this.ownSignal ??= new AttemptSignal()).joinedWith(this.call);
  }

  get remainingMs(): number {
    const dueAt = Math.min(this.timeout?.dueAt ?? Infinity, deadlineOf(this.call));
    return Math.max(0, dueAt - this.call.breaker.runtime.clock.now());
  }

  get hasWaited(): boolean {
    return this.tickets.waitsFor !== undefined;
  }

  get isWaiting(): boolean {
    return this.phase === 'waiting';
  }

  get isRunning(): boolean {
    return this.phase === 'running';
  }

  get hasEnded(): boolean {
    return this.phase === 'ended';
  }

  get isProbe(): boolean {
    return this.tickets.isProbe;
  }

  extend(): (error?: unknown) => void {
    let end!: (error?: unknown) => void;
    this.rest = new Promise((resolve) => (end = resolve));
    return end;
  }

  /** Asks for its tickets: a retry when it is due, and any other attempt at once. */
  begin(retry?: RetrySchedule): void {
    const { tickets } = this;
    if (retry?.delayMs) tickets.collectAfter(waitForRetry(this.call, retry, tickets.signal));
    else tickets.collect();
  }

  onAdmitted(): void {
    const { call } = this;
    const { breaker } = call;
    if (this.number > 1 && call.work.canRepeat?.(false) === false)
      return this.conclude(EXCUSED, UNREPEATABLE);
    const now = (this.startedAt = breaker.runtime.clock.now());
    const timeoutMs = timeoutOf(call);
    this.phase = 'running';
    breaker.inFlight++;
    call.partition.silence.awaited++;
    if (this.number === 1) breaker.retryBudget.earn(now);
    if (timeoutMs > 0) this.setTimeout(now + timeoutMs);
    try {
      this.owner.onStart(this);
    } catch (error) {
      this.fail(error);
    }
  }

  onRefused(error: unknown): void {
    if (this.isWaiting) this.conclude(judgeRefusal(error), error);
  }

  /** Takes the work's value, or the first of a stream. */
  answer(value: unknown): void {
    if (this.phase === 'orphaned') this.end();
    if (this.hasEnded) return this.discard(value);
    this.held = value;
    if (isResponse(value) && mustRead(this.call, value)) this.answerWhenRead(value);
    else this.conclude(judgeValue(this.call, value), value);
  }

  fail(thrown: unknown): void {
    if (this.hasEnded) return;
    const error = relayedBy(thrown, this.call.breaker) ?? thrown;
    this.conclude(judgeError(this.call, error), error);
  }

  attach(feed: Feed): void {
    if (this.hasEnded) feed.close(undefined);
    else this.feed = feed;
  }

  /** Its value is the caller's from now on. */
  handOver(): void {
    this.held = NOTHING;
  }

  openFeed(verdict: Verdict): void {
    this.feed?.open?.(verdict);
  }

  /** The caller has had its result. */
  complete(outcome = this.outcome(SUCCESS, undefined)): void {
    if (!this.rest) return this.end(outcome);
    if (this.phase === 'running') this.markAnswered(outcome);
    void this.rest.then((error) => (error === undefined ? this.end() : this.fail(error)));
  }

  /** Gives the attempt up, and tells its work to stop. */
  abandon(reason: unknown): void {
    if (this.hasEnded) return this.held === NOTHING ? undefined : this.stopWork(reason);
    const { phase } = this;
    // If it had answered by then, the dependency did its part.
    const verdict = phase === 'answered' ? SUCCESS : phase === 'running' ? this.judgeGiveUp(reason) : IGNORED;
    const outcome = this.outcome(verdict, reason);
    if (!this.outlives(reason)) return this.end(outcome, true);
    this.phase = 'orphaned';
    this.count(outcome);
    this.stopWork(reason);
  }

  /** Ends the attempt, by default as a success. */
  end(outcome = this.outcome(SUCCESS, undefined), stopsWork = false): void {
    const { phase } = this;
    if (phase === 'ended') return;
    this.phase = 'ended';
    const { breaker } = this.call;
    breaker.runtime.clock.clearTimer(this.timeout);
    if (phase !== 'waiting') breaker.inFlight--;
    this.tickets.release();
    if (phase !== 'counted' && phase !== 'orphaned') this.count(outcome);
    if (stopsWork) this.stopWork(outcome.result);
    this.feed?.close(stopsWork ? outcome.result : undefined);
  }

  /** A client that leaves has run out of patience too, but a handler may keep it waiting on purpose, as a long poll does. */
  private judgeGiveUp(reason: unknown): Verdict {
    const { work, policy, partition } = this.call;
    const isByStranger = isStrangers(reason);
    if (!isTimeout(reason) && (!isByStranger || policy.isHandler)) return IGNORED;
    return work.verdictOn?.(reason) ?? partition.silence.onGivenUp(this.startedAt!, isByStranger, reason);
  }

  /** A client can give its request up at will, and must not get round a bulkhead by that. */
  private outlives(reason: unknown): boolean {
    const isByRequest = reason instanceof LimitException && reason.policy === REQUEST_POLICY;
    return isByRequest && this.isRunning && (!this.feed || this.call.work.isUnstoppable?.() === true);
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

  private answerWhenRead(response: Response): void {
    read(this.call, response).then(
      (value) => (this.hasEnded ? this.discard(value) : this.conclude(judgeValue(this.call, value), value)),
      (error) => this.fail(error),
    );
  }

  private setTimeout(dueAt: number): void {
    const { breaker, work } = this.call;
    this.timeout = breaker.runtime.clock.setTimeLimit(dueAt, () => {
      const error = new CallTimeoutException(breaker.name);
      const outcome = this.outcome(work.verdictOn?.(error) ?? TIMEOUT, error);
      this.end(outcome, true);
      this.owner.onOutcome(this, outcome);
    });
  }

  /** The timeout runs on while an async rule judges, as such a rule may be reading the body. */
  private conclude(verdict: MaybePromise<Verdict>, result: unknown): void {
    if (verdict instanceof Promise) return this.concludeLater(verdict, result);
    if (this.phase === 'orphaned') return this.end();
    const isExcused = verdict.counts === 'failure' && this.isCutShort(result);
    const outcome = this.outcome(isExcused ? uncounted(verdict) : verdict, result);
    if (verdict.gives !== 'value') this.end(outcome);
    // The owner ends a promise's success at once. Any other value leaves the attempt running for now.
    else if (this.feed || verdict !== SUCCESS) this.markAnswered(outcome);
    this.owner.onOutcome(this, outcome);
  }

  private concludeLater(verdict: Promise<Verdict>, result: unknown): void {
    void verdict.then((known) => this.hasEnded || this.conclude(known, result));
  }

  /** Whether a failure is only a caller's deadline, which a call within the work or the dependency itself has met. */
  private isCutShort(failure: unknown): boolean {
    const { call } = this;
    if (this.phase !== 'running') return false;
    const isDue = deadlineOf(call) - call.breaker.runtime.clock.now() < ECHO_MS;
    if (!isDue && !isImpatience(failure)) return false;
    const isByStranger = isStrangers(failure) || (isDue && call.request?.deadline.isStrangers === true);
    return call.partition.silence.onGivenUp(this.startedAt!, isByStranger, failure) !== TIMEOUT;
  }

  private markAnswered(outcome: Outcome): void {
    if (this.phase !== 'running') return;
    const { verdict, at } = outcome;
    this.call.breaker.runtime.clock.clearTimer(this.timeout);
    this.tickets.onFirstValue();
    if (verdict === SUCCESS) this.call.partition.silence.onAnswer(at);
    // A stream may never end, so its first value settles a probe.
    const isDecided = verdict !== SUCCESS || this.isProbe;
    this.phase = isDecided ? 'counted' : 'answered';
    if (isDecided) this.count(outcome);
  }

  private count(outcome: Outcome): void {
    const { breaker, partition } = this.call;
    if (outcome.verdict === SUCCESS) partition.silence.onAnswer(this.startedAt! + outcome.durationMs!);
    this.tickets.record(outcome);
    breaker.count(partition, outcome);
  }

  private outcome(verdict: Verdict, result: unknown): Outcome {
    const at = this.call.breaker.runtime.clock.now();
    if (this.startedAt !== undefined && this.durationMs === undefined) {
      this.durationMs = at - this.startedAt;
      this.call.partition.silence.awaited--;
    }
    return { verdict, result, at, durationMs: this.durationMs };
  }
}
