import { isObservable, type Observable } from 'rxjs';
import type { Attempt } from './attempt.js';
import { Call } from './call.js';
import { unsubscribeFor } from './streams.js';

/** A protected call that gives one value. */
export class PromiseCall extends Call {
  protected perform(attempt: Attempt): void {
    const { work, policy } = this.call;
    Promise.resolve(work.run(attempt)).then(
      (value) =>
        policy.kind === 'last-value' && isObservable(value) ? read(value, attempt) : attempt.answer(value),
      (error) => attempt.fail(error),
    );
  }
}

/** Answers with the last value, as Nest does for a handler. */
function read(source: Observable<unknown>, attempt: Attempt): void {
  if (!attempt.isRunning) return attempt.end();
  let last: unknown;
  const subscription = source.subscribe({
    next: (value) => (last = value),
    complete: () => attempt.answer(last),
    error: (error) => attempt.fail(error),
  });
  attempt.attach({ close: (reason) => unsubscribeFor(reason, () => subscription.unsubscribe()) });
}
