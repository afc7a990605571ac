import { materialize, type ObservableNotification } from 'rxjs';
import { type Outcome, SUCCESS, type Verdict } from '../failures/verdict.js';
import { Attempt } from './attempt.js';
import { BEGUN } from './work.js';

/** An attempt whose caller gets a stream. It is judged by its first value, and lasts until its end. */
export class StreamAttempt extends Attempt {
  /** What the source gives until its first value has been judged and delivered. */
  private pending: ObservableNotification<unknown>[] | undefined = [];
  private valuesGiven = 0;
  private isGiving = false;

  override leave(reason: unknown): void {
    // `firstValueFrom` is a promise's caller: it may yet read the body of its value, so nothing is aborted.
    if (this.receiver && this.isGiving && this.valuesGiven === 1) this.complete();
    else super.leave(reason);
  }

  protected override follow(returned: unknown): void {
    this.untilEnded(this.call.streamOf!(returned).pipe(materialize())).subscribe((notification) => {
      if (!this.pending) return this.forward(notification, SUCCESS);
      if (this.pending.push(notification) > 1) return;
      if (notification.kind === 'E') this.fail(notification.error);
      else this.answer(notification.kind === 'N' ? notification.value : BEGUN);
    });
  }

  protected override give(outcome: Outcome): void {
    // It made way for a retry that never ran, and has only its first value left.
    if (this.phase === 'ended') return super.give(outcome);
    for (const notification of this.pending!) this.forward(notification, outcome.verdict);
    this.pending = undefined;
  }

  private forward(notification: ObservableNotification<unknown>, verdict: Verdict): void {
    const { receiver } = this;
    if (!receiver || this.phase === 'ended') return;
    if (notification.kind === 'E') return this.fail(notification.error);
    if (notification.kind === 'C') {
      this.complete();
      return receiver.complete();
    }
    this.valuesGiven++;
    this.isGiving = true;
    receiver.next(notification.value, verdict);
    this.isGiving = false;
  }
}
