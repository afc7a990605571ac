import type { Attempt } from './attempt.js';
import { Call } from './call.js';
import type { Outcome } from './outcome.js';

/** A protected call that gives a promise. */
export class PromiseCall extends Call {
  private resolve!: (value: unknown) => void;
  private fail!: (error: unknown) => void;
  private readonly answer = new Promise((resolve, reject) => {
    this.resolve = resolve;
    this.fail = reject;
  });

  start(): Promise<unknown> {
    this.begin();
    return this.answer;
  }

  /** Goes on from a first attempt that was made directly, and did not succeed. */
  startAfter(outcome: Outcome): Promise<unknown> {
    this.beginAfter(outcome);
    return this.answer;
  }

  protected perform(attempt: Attempt): void {
    Promise.resolve(this.work.run(attempt)).then(
      (value) => attempt.answer(value),
      (error) => attempt.fail(error),
    );
  }

  protected deliver(_attempt: Attempt, outcome: Outcome): void {
    this.complete(outcome);
    this.resolve(outcome.result);
  }

  protected async deliverFallback(answer: unknown): Promise<void> {
    this.resolve(await answer);
  }

  protected reject(error: unknown): void {
    this.fail(error);
  }
}
