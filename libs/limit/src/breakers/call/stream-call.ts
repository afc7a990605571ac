import {
  from,
  isObservable,
  materialize,
  Observable,
  type ObservableNotification,
  type Subscriber,
  takeUntil,
} from 'rxjs';
import type { Attempt } from './attempt.js';
import type { BreakerCore } from '../breaker-core.js';
import { Call } from './call.js';
import { isTimeout, NO_VALUE } from '../failures/judge.js';
import type { Partition } from '../circuit/partition.js';
import type { CallPolicy, Work } from './work.js';

/** Every subscription ends by unsubscribing, so the reason is made once. */
const UNSUBSCRIBED = new DOMException('The subscriber has unsubscribed', 'AbortError');

/** Unsubscribing carries no reason. While one call unsubscribes, this tells the calls within it why. */
let reasonToUnsubscribe: unknown;

function unsubscribeFor(reason: unknown, unsubscribe: () => void): void {
  const outer = reasonToUnsubscribe;
  reasonToUnsubscribe = reason;
  try {
    unsubscribe();
  } finally {
    reasonToUnsubscribe = outer;
  }
}

const streamOf = (source: unknown): Observable<unknown> =>
  isObservable(source) ? source : from(Promise.resolve(source));

/** One subscription to a protected Observable. The attempt whose first value is accepted feeds the subscriber. */
export class StreamCall extends Call {
  private valuesTaken = 0;
  private isHandingOver = false;

  constructor(
    breaker: BreakerCore,
    partition: Partition,
    policy: CallPolicy,
    work: Work,
    private readonly subscriber: Subscriber<unknown>,
  ) {
    super(breaker, partition, policy, work);
  }

  override get canInterrupt(): boolean {
    return true;
  }

  subscribe(): void {
    this.subscriber.add(() => {
      // `firstValueFrom` is a promise's caller: it may yet read the body of its value, so nothing is aborted.
      if (this.isHandingOver && this.valuesTaken === 1) this.complete();
      else this.abandon(isTimeout(reasonToUnsubscribe) ? reasonToUnsubscribe : UNSUBSCRIBED);
    });
    if (!this.subscriber.closed) this.begin();
  }

  protected perform(attempt: Attempt): void {
    const source = streamOf(this.work.run(attempt));
    /** What the source gives until its first value has been judged and accepted. */
    let held: ObservableNotification<unknown>[] | undefined = [];
    const open = (): void => {
      for (const notification of held!) this.forward(attempt, notification);
      held = undefined;
    };
    // Unlike a kept subscription, this also stops a source that is still emitting from within `subscribe`.
    const ended = new Observable<void>((observer) =>
      attempt.attach({ open, close: (reason) => unsubscribeFor(reason, () => observer.next()) }),
    );
    source.pipe(materialize(), takeUntil(ended)).subscribe((notification) => {
      if (!held) return this.forward(attempt, notification);
      if (held.push(notification) > 1) return;
      if (notification.kind === 'E') attempt.fail(notification.error);
      else attempt.answer(notification.kind === 'N' ? notification.value : NO_VALUE);
    });
  }

  protected deliver(attempt: Attempt): void {
    attempt.openFeed();
  }

  protected deliverFallback(answer: unknown): Promise<void> {
    return new Promise((resolve) => {
      this.subscriber.add(() => resolve());
      streamOf(answer).subscribe(this.subscriber);
    });
  }

  protected reject(error: unknown): void {
    this.subscriber.error(error);
  }

  private forward(attempt: Attempt, notification: ObservableNotification<unknown>): void {
    if (attempt.hasEnded) return;
    if (notification.kind === 'N') this.handOver(notification.value);
    else if (notification.kind === 'E') attempt.fail(notification.error);
    else {
      this.complete();
      this.subscriber.complete();
    }
  }

  private handOver(value: unknown): void {
    this.valuesTaken++;
    this.isHandingOver = true;
    this.subscriber.next(value);
    this.isHandingOver = false;
  }
}
