import { AsyncResource } from 'node:async_hooks';
import { CircuitOpenException, LimitException } from '../../exceptions.js';
import { IGNORED, REFUSED, SUCCESS, type Outcome, type Verdict } from '../failures/verdict.js';
import { Hedging } from '../retry/hedging.js';
import { mayRetry, scheduleRetry } from '../retry/retry.js';
import { Attempt, type AttemptOwner, UNREPEATABLE } from './attempt.js';
import type { Layer, Receiver } from './layer.js';
import type { CallSetup } from './work.js';

const SUPERSEDED = new DOMException('Another attempt has taken the place of this one', 'AbortError');
const NONE: readonly Attempt[] = [];

/** The attempts of one protected call, one after another or side by side. A subclass knows how to run the work. */
export abstract class Call implements Layer, AttemptOwner {
  hasRun = false;
  protected receiver!: Receiver;
  /** Once the caller has a value, no attempt can follow. */
  private stage: 'unanswered' | 'answered' | 'over' = 'unanswered';
  /** The latest attempt, and those that it hedges. */
  private attempts = NONE;
  private attemptsMade = 0;
  private retriesMade = 0;
  /** The failure whose retry has yet to start. Its value stays usable, in case that retry never does. */
  private failed: { attempt: Attempt; outcome: Outcome } | undefined = undefined;
  private readonly hedging: Hedging | undefined;
  /** The caller's async context, for an attempt that follows a timer or another's event. */
  private readonly context: AsyncResource | undefined;

  constructor(readonly call: CallSetup) {
    const { retry, hedge } = call.policy;
    this.hedging = hedge && this.newHedging();
    this.context = retry || hedge ? new AsyncResource('LimitCall') : undefined;
  }

  protected get isOver(): boolean {
    return this.stage === 'over';
  }

  start(receiver: Receiver): void {
    this.receiver = receiver;
    this.addAttempt().begin();
  }

  leave(reason: unknown): void {
    if (this.isOver) return;
    this.finish();
    for (const attempt of this.attempts) attempt.abandon(reason);
    this.dropFailed(reason);
  }

  onStart(attempt: Attempt): void {
    this.hasRun = true;
    this.dropFailed(SUPERSEDED);
    if (this.hedging && !attempt.isProbe) this.hedging.arm();
    this.perform(attempt);
  }

  onOutcome(attempt: Attempt, outcome: Outcome): void {
    const { verdict } = outcome;
    if (this.isOver || (this.hedging && !this.settleRace(attempt, verdict))) return;
    if (verdict === SUCCESS) this.accept(attempt, outcome);
    else this.inContext(() => this.recover(attempt, outcome));
  }

  /** Runs the work, and tells the attempt how it goes. */
  protected abstract perform(attempt: Attempt): void;

  /** Gives the receiver what this attempt has to give, and sees to it that `complete` is called. */
  protected deliver(_attempt: Attempt, outcome: Outcome): void {
    this.giveOnly(outcome);
  }

  /** The caller has had all that it wants of the attempt that answered. */
  protected complete(outcome?: Outcome): void {
    if (this.isOver) return;
    this.finish();
    for (const attempt of this.attempts) attempt.complete(outcome);
  }

  private giveOnly(outcome: Outcome): void {
    this.complete(outcome);
    this.receiver.next(outcome.result, outcome.verdict);
    this.receiver.complete();
  }

  private newHedging(): Hedging {
    return new Hedging(this.call, () => this.inContext(() => this.hedge()));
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
    this.attempts = decides ? [attempt] : rivals;
    for (const loser of decides ? rivals : [attempt]) loser.abandon(SUPERSEDED);
    return decides;
  }

  private accept(attempt: Attempt, outcome: Outcome): void {
    if (this.isOver) return;
    this.stage = 'answered';
    attempt.handOver();
    this.deliver(attempt, outcome);
  }

  private hedge(): void {
    const { breaker, partition } = this.call;
    breaker.announce(partition, 'hedge', { attempt: this.attemptsMade + 1 });
    if (this.stage === 'unanswered') this.addAttempt().begin();
  }

  /**
   * Decides what follows an attempt that did not succeed. It always waits a tick: rejecting before the caller has
   * attached its handler would send Node down its slow path for unhandled rejections.
   */
  private async recover(attempt: Attempt, outcome: Outcome): Promise<void> {
    const { call } = this;
    const number = this.retriesMade + 1;
    const isWanted = await (this.stage === 'unanswered' && mayRetry(call, number, outcome));
    const schedule = isWanted && !this.isOver ? scheduleRetry(call, number, outcome) : undefined;
    if (!schedule) return this.conclude(attempt, outcome);
    this.retriesMade = number;
    this.failed = { attempt, outcome };
    this.attempts = NONE;
    const retry = this.addAttempt();
    attempt.end();
    const details = { error: outcome.result, attempt: attempt.number, delayMs: schedule.delayMs };
    call.breaker.announce(call.partition, 'retry', details);
    if (retry.isWaiting) retry.begin(schedule);
  }

  private conclude(attempt: Attempt, last: Outcome): void {
    if (this.isOver) return;
    if (last.verdict.gives === 'value') return this.accept(attempt, last);
    const outcome = this.failed && this.wasInVain(last) ? this.failed.outcome : last;
    const { verdict, result } = outcome;
    if (verdict.gives === 'value') return this.giveOnly(outcome);
    // Another call's refusal, too, is no longer a promise that nothing was done.
    if (this.hasRun && result instanceof LimitException) Object.assign(result, { neverRan: false });
    this.leave(result);
    this.receiver.error(result, verdict);
  }

  /** A retry that finds the circuit open, or the work unfit to run again, ends as one that was never planned. */
  private wasInVain({ verdict, result }: Outcome): boolean {
    if (result === UNREPEATABLE) return true;
    const isOpen = this.call.partition.circuit.state === 'open';
    return isOpen && verdict === REFUSED && result instanceof CircuitOpenException;
  }

  private dropFailed(reason: unknown): void {
    const { failed } = this;
    this.failed = undefined;
    failed?.attempt.abandon(reason);
  }

  private finish(): void {
    this.stage = 'over';
    this.hedging?.reset();
  }

  private inContext(step: () => unknown): void {
    if (this.context) this.context.runInAsyncScope(step);
    else step();
  }
}
