import type { Attempt } from './attempt.js';
import { Call } from './call.js';
import type { Outcome } from './outcome.js';

class Deferred {
  resolve!: (value: unknown) => void;
  reject!: (error: unknown) => void;
  readonly promise = new Promise((resolve, reject) => {
    this.resolve = resolve;
    this.reject = reject;
  });
}

/**
 * A protected call that gives a promise. If its first attempt starts at once and nothing can cut it short, the caller
 * gets a link in the chain of the work's own promise. Only otherwise does the call make one.
 */
export class PromiseCall extends Call {
  private chained: Promise<unknown> | undefined = undefined;
  private deferred: Deferred | undefined = undefined;
  /** What the chain goes on with, if the first attempt gave the answer. */
  private answer: Outcome | undefined = undefined;

  start(): Promise<unknown> {
    this.begin();
    return this.chained ?? this.defer().promise;
  }

  protected perform(attempt: Attempt): void {
    const chained: Promise<unknown> = Promise.resolve(this.work.run(attempt)).then(
      (value) => (attempt.answer(value), this.continueChain(chained)),
      (error) => (attempt.fail(error), this.continueChain(chained)),
    );
    if (!this.deferred && !attempt.canBeInterrupted) this.chained = chained;
  }

  protected deliver(_attempt: Attempt, outcome: Outcome): void {
    this.complete(outcome);
    if (this.deferred) this.deferred.resolve(outcome.result);
    else this.answer = outcome;
  }

  protected async deliverFallback(answer: unknown): Promise<void> {
    this.defer().resolve(await answer);
  }

  protected reject(error: unknown): void {
    this.defer().reject(error);
  }

  private continueChain(link: Promise<unknown>): unknown {
    if (link !== this.chained) return undefined;
    return this.answer ? this.answer.result : this.defer().promise;
  }

  private defer(): Deferred {
    return (this.deferred ??= new Deferred());
  }
}
