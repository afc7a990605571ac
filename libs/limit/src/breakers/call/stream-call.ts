import { materialize, Observable, type ObservableNotification, takeUntil } from 'rxjs';
import { SUCCESS, type Outcome, type Verdict } from '../failures/verdict.js';
import type { Attempt } from './attempt.js';
import { Call } from './call.js';
import { unsubscribeFor } from './streams.js';
import { BEGUN } from './work.js';

/** One subscription to a protected Observable. The attempt whose first value is accepted feeds the receiver. */
export class StreamCall extends Call {
  private valuesGiven = 0;
  private isGiving = false;

  override leave(reason: unknown): void {
    // `firstValueFrom` is a promise's caller: it may yet read the body of its value, so nothing is aborted.
    if (this.isGiving && this.valuesGiven === 1) this.complete();
    else super.leave(reason);
  }

  protected perform(attempt: Attempt): void {
    const source = this.call.streamOf!(this.call.work.run(attempt));
    /** What the source gives until its first value has been judged and accepted. */
    let held: ObservableNotification<unknown>[] | undefined = [];
    const open = (verdict: Verdict): void => {
      for (const notification of held!) this.forward(attempt, notification, verdict);
      held = undefined;
    };
    // Unlike a kept subscription, this also stops a source that is still emitting from within `subscribe`.
    const ended = new Observable<void>((observer) =>
      attempt.attach({ open, close: (reason) => unsubscribeFor(reason, () => observer.next()) }),
    );
    source.pipe(materialize(), takeUntil(ended)).subscribe((notification) => {
      if (!held) return this.forward(attempt, notification, SUCCESS);
      if (held.push(notification) > 1) return;
      if (notification.kind === 'E') attempt.fail(notification.error);
      else attempt.answer(notification.kind === 'N' ? notification.value : BEGUN);
    });
  }

  protected override deliver(attempt: Attempt, { verdict }: Outcome): void {
    attempt.openFeed(verdict);
  }

  private forward(attempt: Attempt, notification: ObservableNotification<unknown>, verdict: Verdict): void {
    if (attempt.hasEnded || this.isOver) return;
    if (notification.kind === 'E') return attempt.fail(notification.error);
    if (notification.kind === 'C') {
      this.complete();
      return this.receiver.complete();
    }
    this.valuesGiven++;
    this.isGiving = true;
    this.receiver.next(notification.value, verdict);
    this.isGiving = false;
  }
}
