import { AsyncResource } from 'node:async_hooks';
import { CallTimeoutException, CircuitOpenException } from '../../exceptions.js';
import { onAbort } from '../../time/abort.js';
import type { Timer } from '../../time/timer-heap.js';
import { Attempt, type AttemptOwner } from './attempt.js';
import type { BreakerCore } from '../breaker-core.js';
import { Hedging } from '../retry/hedging.js';
import { IGNORED, type Outcome, REFUSED, SUCCESS, type Verdict } from './outcome.js';
import type { Partition } from '../circuit/partition.js';
import { mayRetry, planRetry } from '../retry/retry.js';
import type { CallPolicy, OnResponseBegun, Work } from './work.js';

const SUPERSEDED = new DOMException('Another attempt has taken the place of this one', 'AbortError');
const NONE: readonly Attempt[] = [];

/**
 * One protected call: its attempts, one after another or side by side, and then its fallback.
 * A subclass runs the work and hands the result over, as a promise or as a stream.
 */
export abstract class Call implements AttemptOwner {
  /** Once the caller has a value no attempt can follow. Once the work has `responded`, no fallback can either. */
  private stage: 'unanswered' | 'answered' | 'responded' | 'over' = 'unanswered';
  /** The latest attempt, and those that it hedges. */
  private attempts = NONE;
  private attemptsMade = 0;
  private lastRetry: { number: number; after: Outcome } | undefined = undefined;
  private deadline: Timer | undefined = undefined;
  private stopListening: (() => void) | undefined = undefined;
  private readonly hedging: Hedging | undefined;
  /** The caller's async context, for what follows an attempt that a timer or another's event has ended. */
  private readonly context: AsyncResource | undefined;

  constructor(
    readonly breaker: BreakerCore,
    readonly partition: Partition,
    readonly policy: CallPolicy,
    readonly work: Work,
  ) {
    this.hedging = policy.hedge && this.newHedging();
    this.context = policy.retry || policy.hedge || work.fallback ? new AsyncResource('LimitCall') : undefined;
  }

  get canInterrupt(): boolean {
    return this.stopListening !== undefined || this.deadline !== undefined || this.hedging !== undefined;
  }

  get isOverdue(): boolean {
    const { deadline } = this;
    return deadline !== undefined && deadline.dueAt <= this.breaker.runtime.clock.now();
  }

  onStart(attempt: Attempt): void {
    if (this.hedging && !attempt.isProbe) this.hedging.arm();
    this.perform(attempt);
  }

  onOutcome(attempt: Attempt, outcome: Outcome): void {
    const { verdict } = outcome;
    if (this.stage === 'over') return;
    if (this.hedging && !this.settleRace(attempt, verdict)) return;
    if (verdict === SUCCESS) this.accept(attempt, outcome);
    else this.inContext(() => this.recover(attempt, outcome));
  }

  /** Runs the work, and tells the attempt how it goes. */
  protected abstract perform(attempt: Attempt): void;
  /** Gives the caller what this attempt has to give, and sees to it that `complete` is called. */
  protected abstract deliver(attempt: Attempt, outcome: Outcome): void;
  /** Gives the caller the fallback's answer. Settles when that is complete. */
  protected abstract deliverFallback(answer: unknown): Promise<void>;
  protected abstract reject(error: unknown): void;

  protected begin(): void {
    const first = this.addAttempt();
    const { signal, watchResponse } = this.work;
    if (signal?.aborted) return this.cancel(signal.reason);
    if (signal || watchResponse || this.policy.deadline > 0) this.watch();
    first.begin();
  }

  /** Goes on from a first attempt that was not this call's own, and gave no value. */
  protected beginAfter(outcome: Outcome): void {
    this.attemptsMade = 1;
    void this.recover(undefined, outcome);
  }

  /** The caller has had all that it wants of the attempt that answered. */
  protected complete(outcome?: Outcome): void {
    const { attempts } = this;
    this.finish();
    for (const attempt of attempts) attempt.end(outcome);
  }

  /** Nobody waits for the attempts any more. */
  protected abandon(reason: unknown): void {
    const { attempts } = this;
    this.finish();
    for (const attempt of attempts) attempt.abandon(reason);
  }

  private watch(): void {
    const { work, policy } = this;
    const { signal } = work;
    const { clock } = this.breaker.runtime;
    if (signal) this.stopListening = onAbort(signal, () => this.cancel(signal.reason));
    if (policy.deadline > 0)
      this.deadline = clock.setTimeLimit(clock.now() + policy.deadline, () => this.expire());
    work.watchResponse?.((isGood) => this.onResponse(isGood));
  }

  private newHedging(): Hedging {
    return new Hedging(this, () => this.inContext(() => this.hedge()));
  }

  private addAttempt(): Attempt {
    const attempt = new Attempt(this, ++this.attemptsMade);
    this.attempts = this.attempts.length === 0 ? [attempt] : [...this.attempts, attempt];
    return attempt;
  }

  /** Gives whether this attempt's outcome is the one to go on with. Either it or its rivals are dropped. */
  private settleRace(attempt: Attempt, verdict: Verdict): boolean {
    const rivals = this.attempts.filter((other) => other !== attempt);
    // An error that blames the request is an answer too: every attempt would get the same.
    const decides = verdict === SUCCESS || verdict === IGNORED || rivals.every(({ isWaiting }) => isWaiting);
    if (decides) this.hedging!.reset();
    this.drop(decides ? rivals : [attempt]);
    return decides;
  }

  private drop(losers: readonly Attempt[]): void {
    this.attempts = this.attempts.filter((attempt) => !losers.includes(attempt));
    for (const loser of losers) loser.abandon(SUPERSEDED);
  }

  private accept(attempt: Attempt, outcome: Outcome): void {
    if (this.stage === 'over') return;
    if (this.stage === 'unanswered') this.stage = 'answered';
    this.breaker.runtime.clock.clearTimer(this.deadline);
    this.deliver(attempt, outcome);
  }

  private hedge(): void {
    this.breaker.announce(this.partition, 'hedge', { attempt: this.attemptsMade + 1 });
    if (this.stage === 'unanswered') this.addAttempt().begin();
  }

  /**
   * Decides what follows an attempt that did not succeed. It always waits a tick: rejecting before the caller has
   * attached its handler would send Node down its slow path for unhandled rejections.
   */
  private async recover(attempt: Attempt | undefined, outcome: Outcome): Promise<void> {
    const { verdict, result } = outcome;
    const number = (this.lastRetry?.number ?? 0) + 1;
    const isWanted = await (this.stage === 'unanswered' && mayRetry(this, number, outcome));
    if (this.stage === 'over') return;
    const plan =
      isWanted && this.stage === 'unanswered'
        ? planRetry(this, number, result, this.deadline?.dueAt ?? Infinity)
        : undefined;
    if (plan) {
      this.lastRetry = { number, after: outcome };
      this.drop(this.attempts);
      const retry = this.addAttempt();
      this.breaker.announce(this.partition, 'retry', {
        error: result,
        attempt: attempt?.number ?? 1,
        delayMs: plan.delayMs,
      });
      if (retry.isWaiting) retry.begin(plan);
    } else if (attempt && verdict.gives === 'value') this.accept(attempt, outcome);
    else this.giveUp(this.errorOf(outcome), verdict.gives === 'fallback');
  }

  /** A retry that finds the circuit open ends as one that was never planned. A failed value is aborted by then. */
  private errorOf({ verdict, result }: Outcome): unknown {
    const failed = this.lastRetry?.after;
    if (!failed || failed.verdict.gives === 'value' || verdict !== REFUSED) return result;
    const isOpen = result instanceof CircuitOpenException && this.partition.circuit.state === 'open';
    return isOpen ? failed.result : result;
  }

  private onResponse(isGood: boolean): ReturnType<OnResponseBegun> {
    if (this.stage === 'over') return undefined;
    this.stage = 'responded';
    const [attempt] = this.attempts;
    if (attempt.isWaiting) {
      // The writer is middleware, or an attempt that has timed out, whose retry would write it all again.
      if (this.lastRetry) this.cancel(this.lastRetry.after.result);
      return undefined;
    }
    this.breaker.runtime.clock.clearTimer(this.deadline);
    attempt.respond(isGood);
    return () => attempt.onClientLeft();
  }

  private cancel(reason: unknown): void {
    this.abandon(reason);
    queueMicrotask(() => this.reject(reason));
  }

  private expire(): void {
    this.inContext(() => this.giveUp(new CallTimeoutException(this.breaker.name), true));
  }

  private giveUp(error: unknown, mayFallBack: boolean): void {
    const { breaker, work } = this;
    const hasResponded = this.stage === 'responded';
    this.abandon(error);
    if (mayFallBack && work.fallback && !hasResponded && breaker.hasRoomForFallback)
      void this.fallBack(error);
    else this.reject(error);
  }

  private async fallBack(error: unknown): Promise<void> {
    const { breaker } = this;
    breaker.fallbacksInFlight++;
    try {
      breaker.announce(this.partition, 'fallback', { error });
      await this.deliverFallback(this.work.fallback!(error));
    } catch (fallbackError) {
      this.reject(fallbackError);
    } finally {
      breaker.fallbacksInFlight--;
    }
  }

  private finish(): void {
    this.stage = 'over';
    this.breaker.runtime.clock.clearTimer(this.deadline);
    this.hedging?.reset();
    this.stopListening?.();
  }

  private inContext(step: () => unknown): void {
    if (this.context) this.context.runInAsyncScope(step);
    else step();
  }
}
