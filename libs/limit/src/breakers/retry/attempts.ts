import { AsyncResource } from 'node:async_hooks';
import { CircuitOpenException } from '../../exceptions.js';
import type { Timer } from '../../time/timer-heap.js';
import { Attempt, type Referee, UNREPEATABLE } from '../call/attempt.js';
import type { Call, Layer, Receiver } from '../call/call.js';
import { StreamAttempt } from '../call/stream-attempt.js';
import { IGNORED, type Outcome, REFUSED, SUCCESS } from '../failures/verdict.js';
import { mayRetry, type RetrySchedule, scheduleRetry, waitForRetry } from './retry.js';

const SUPERSEDED = new DOMException('Another attempt has taken the place of this one', 'AbortError');

/** The innermost layer of a call. */
export const attemptsOf = (call: Call): Layer =>
  call.policy.retry || call.policy.hedge ? new Attempts(call) : newAttempt(call, 1);

const newAttempt = (call: Call, number: number, referee?: Referee): Attempt =>
  call.streamOf ? new StreamAttempt(call, number, referee) : new Attempt(call, number, referee);

/** The attempts of a call with `retry` or `hedge`, one after another or side by side. One of them answers. */
class Attempts implements Layer, Referee {
  /** Until it has left. */
  private receiver: Receiver | undefined = undefined;
  /** The latest attempt, and those that it hedges. */
  private attempts: Attempt[] = [];
  /** The failure whose retry has yet to start. Its value stays usable, in case that retry never does. */
  private failed: { attempt: Attempt; outcome: Outcome } | undefined = undefined;
  private attemptsMade = 0;
  private retriesMade = 0;
  /** Since the last retry, as each has its own. */
  private hedgesMade = 0;
  private nextHedge: Timer | undefined = undefined;
  /** The caller's async context, for an attempt that follows a timer or another's event. */
  private readonly context = new AsyncResource('LimitCall');

  constructor(private readonly call: Call) {}

  start(receiver: Receiver): void {
    this.receiver = receiver;
    this.add();
  }

  leave(reason: unknown): void {
    this.receiver = undefined;
    this.call.clock.clearTimer(this.nextHedge);
    for (const attempt of this.attempts) attempt.leave(reason);
    this.dropFailed(reason);
  }

  onStart(attempt: Attempt): void {
    const { policy, breaker, clock } = this.call;
    this.dropFailed(SUPERSEDED);
    if (!policy.hedge || attempt.tickets.isProbe || this.hedgesMade + 1 >= policy.hedge.attempts) return;
    // Until the breaker has had a success it has no p95, and so nothing to go by.
    const afterMs =
      policy.hedge.after === 'p95' ? breaker.latency.successes.summary().p95 : policy.hedge.after;
    if (afterMs === undefined) return;
    this.nextHedge = clock.setTimeLimit(clock.now() + afterMs, () =>
      this.context.runInAsyncScope(() => this.hedge()),
    );
  }

  onOutcome(attempt: Attempt, outcome: Outcome): void {
    if (this.call.policy.hedge && !this.settleRace(attempt, outcome)) return;
    if (outcome.verdict === SUCCESS) attempt.deliver(outcome);
    else void this.context.runInAsyncScope(() => this.recover(attempt, outcome));
  }

  private add(schedule?: RetrySchedule): void {
    const { call, receiver } = this;
    if (!receiver) return;
    const attempt = newAttempt(call, ++this.attemptsMade, this);
    this.attempts = this.attempts.length === 0 ? [attempt] : [...this.attempts, attempt];
    attempt.start(
      receiver,
      schedule?.delayMs ? waitForRetry(call, schedule, attempt.tickets.signal) : undefined,
    );
  }

  private hedge(): void {
    const { call } = this;
    const { breaker, partition } = call;
    if (call.isGivenUp || call.work.canRepeat?.(true) === false) return;
    if (breaker.enforces && partition.circuit.state !== 'closed') return;
    if (!breaker.retryBudget.trySpend(partition, call.clock.now())) return;
    this.hedgesMade++;
    call.announce('hedge', { attempt: this.attemptsMade + 1 });
    this.add();
  }

  /** Gives whether this attempt's outcome is the one to go on with. Either it or its rivals are dropped. */
  private settleRace(attempt: Attempt, { verdict }: Outcome): boolean {
    const rivals = this.attempts.filter((other) => other !== attempt);
    // An error that blames the request is an answer too: every attempt would get the same.
    const decides =
      verdict === SUCCESS || verdict === IGNORED || rivals.every(({ phase }) => phase === 'waiting');
    if (decides) this.call.clock.clearTimer(this.nextHedge);
    this.attempts = decides ? [attempt] : rivals;
    for (const loser of decides ? rivals : [attempt]) loser.leave(SUPERSEDED);
    return decides;
  }

  /** Decides what follows an attempt that did not succeed. */
  private async recover(attempt: Attempt, outcome: Outcome): Promise<void> {
    const { call } = this;
    const number = this.retriesMade + 1;
    const isWanted = await mayRetry(call, number, outcome);
    const schedule = isWanted && this.receiver && scheduleRetry(call, number, outcome);
    if (!schedule) return this.conclude(attempt, outcome);
    this.retriesMade = number;
    this.hedgesMade = 0;
    this.failed = { attempt, outcome };
    this.attempts = [];
    attempt.end();
    call.announce('retry', { error: outcome.result, attempt: attempt.number, delayMs: schedule.delayMs });
    this.add(schedule);
  }

  /** A retry that finds the circuit open, or the work unfit to run again, ends as one that was never planned. */
  private conclude(attempt: Attempt, outcome: Outcome): void {
    const { verdict, result } = outcome;
    const isOpen = this.call.partition.circuit.state === 'open';
    const isShutOut = isOpen && verdict === REFUSED && result instanceof CircuitOpenException;
    if (this.failed && (isShutOut || result === UNREPEATABLE))
      return this.failed.attempt.deliver(this.failed.outcome);
    this.dropFailed(result);
    attempt.deliver(outcome);
  }

  private dropFailed(reason: unknown): void {
    this.failed?.attempt.leave(reason);
    this.failed = undefined;
  }
}
