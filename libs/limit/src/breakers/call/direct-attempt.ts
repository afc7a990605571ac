import { AsyncResource } from 'node:async_hooks';
import { CallTimeoutException } from '../../exceptions.js';
import type { Timer } from '../../time/timer-heap.js';
import { leaseOf, recordOutcome, refusal } from '../admission/circuit-step.js';
import { AttemptSignal } from './attempt-signal.js';
import type { BreakerCore } from '../breaker-core.js';
import type { Permit } from '../circuit/permit.js';
import { judgeError } from '../failures/judge.js';
import { Outcome, REFUSED, SUCCESS, TIMEOUT, type Verdict } from './outcome.js';
import type { Partition } from '../circuit/partition.js';
import { PromiseCall } from './promise-call.js';
import { type CallPolicy, type CallSetup, type RunningAttempt, timeoutOf, type Work } from './work.js';

/**
 * The first attempt of most calls: it joins no queue, and only its work or its timeout can end it. It counts as an
 * `Attempt` does, at half the cost. A `Call` is made only if a retry or a fallback may follow.
 */
export class DirectAttempt implements CallSetup, RunningAttempt {
  /** Held from the start of the work to the end of the attempt. */
  private permit: Permit | undefined = undefined;
  private startedAt: number | undefined = undefined;
  private weight = 0;
  private ownSignal: AttemptSignal | undefined = undefined;
  private timeout: Timer | undefined = undefined;
  /** With no timeout, the caller gets a link in the chain of the work's own promise, and this is not needed. */
  private resolve: ((answer: unknown) => void) | undefined = undefined;

  constructor(
    readonly breaker: BreakerCore,
    readonly partition: Partition,
    readonly policy: CallPolicy,
    readonly work: Work,
  ) {}

  get number(): number {
    return 1;
  }

  get signal(): AbortSignal {
    return (this.ownSignal ??= new AttemptSignal()).joinedWith(undefined);
  }

  start(): Promise<unknown> {
    const permit = this.partition.circuit.admit(leaseOf(this));
    if (permit instanceof Promise) return this.startLater(permit);
    if (!permit) return this.refuse();
    return this.partition.bulkhead.tryEnter() ? this.run(permit) : this.giveWay(permit);
  }

  private async startLater(answer: Promise<Permit | undefined>): Promise<unknown> {
    const permit = await answer;
    const { circuit, bulkhead } = this.partition;
    if (!permit) return this.refuse();
    return circuit.honours(permit) && bulkhead.tryEnter() ? this.run(permit) : this.giveWay(permit);
  }

  /** Things have changed while the circuit was asked, so the call starts again, through all of admission. */
  private giveWay(permit: Permit): Promise<unknown> {
    recordOutcome(this, permit, undefined);
    return this.newCall().start();
  }

  private refuse(): Promise<unknown> {
    const outcome = new Outcome(REFUSED, refusal(this), this.breaker.runtime.clock.now(), undefined, 0);
    this.breaker.count(this.partition, outcome);
    return this.recover(outcome);
  }

  private run(permit: Permit): Promise<unknown> {
    const { breaker } = this;
    const timeoutMs = timeoutOf(this);
    this.permit = permit;
    this.weight = breaker.weighDuration(timeoutMs > 0);
    if (this.weight > 0) this.startedAt = breaker.runtime.clock.now();
    breaker.inFlight++;
    breaker.retryBudget.earn(this.startedAt);
    if (timeoutMs === 0) return this.perform();
    const answer = new Promise((resolve) => (this.resolve = resolve));
    this.setTimeout(this.startedAt! + timeoutMs);
    void this.perform();
    return answer;
  }

  private perform(): Promise<unknown> {
    try {
      return Promise.resolve(this.work.run(this)).then(
        (value) => this.end(SUCCESS, value),
        (error) => this.fail(error),
      );
    } catch (error) {
      return Promise.resolve(this.fail(error));
    }
  }

  private setTimeout(dueAt: number): void {
    const { name, runtime } = this.breaker;
    const expire = (): unknown => this.end(TIMEOUT, new CallTimeoutException(name));
    const context = this.mayRecover ? new AsyncResource('LimitCall') : undefined;
    this.timeout = runtime.clock.setTimeLimit(
      dueAt,
      context ? () => context.runInAsyncScope(expire) : expire,
    );
  }

  private fail(error: unknown): unknown {
    if (!this.permit) return undefined;
    const verdict = judgeError(this, error);
    return verdict instanceof Promise
      ? verdict.then((known) => this.end(known, error))
      : this.end(verdict, error);
  }

  /** Gives the caller's answer to `resolve`, or else returns it to the chain. */
  private end(verdict: Verdict, result: unknown): unknown {
    const { breaker, partition, permit, startedAt } = this;
    if (!permit) return undefined;
    this.permit = undefined;
    const isRoutine = startedAt === undefined && verdict === SUCCESS && !permit.isProbe;
    const now = isRoutine ? breaker.bucketClock.roughly() : breaker.bucketClock.exactly();
    const durationMs = startedAt === undefined ? undefined : now - startedAt;
    const outcome = new Outcome(verdict, result, now, durationMs, this.weight);
    if (this.timeout) breaker.runtime.clock.clearTimer(this.timeout);
    breaker.inFlight--;
    partition.bulkhead.release();
    recordOutcome(this, permit, outcome);
    breaker.count(partition, outcome);
    if (verdict === TIMEOUT) (this.ownSignal ??= new AttemptSignal()).abort(result);
    const answer = verdict === SUCCESS ? result : this.recover(outcome);
    return this.resolve ? this.resolve(answer) : answer;
  }

  private get mayRecover(): boolean {
    return this.policy.retry !== undefined || this.work.fallback !== undefined;
  }

  private recover(outcome: Outcome): Promise<unknown> {
    return this.mayRecover ? this.newCall().startAfter(outcome) : rejectSoon(outcome.result);
  }

  private newCall(): PromiseCall {
    return new PromiseCall(this.breaker, this.partition, this.policy, this.work);
  }
}

const RESOLVED = Promise.resolve();

/** Rejecting before the caller has attached its handler would send Node down its slow path for unhandled rejections. */
export const rejectSoon = (error: unknown): Promise<never> =>
  new Promise((_, reject) => void RESOLVED.then(() => reject(error)));
