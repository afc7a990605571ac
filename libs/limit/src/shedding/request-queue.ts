import { TUNING } from '../adaptive/tuning.js';
import type { Clock } from '../time/clock.js';
import { Wakeup } from '../time/wakeup.js';
import { Line, type Place } from './line.js';
import { PRIORITIES, type PriorityLevel } from '../context/priority.js';

/** No event says that a waiter's client has left, so the queue looks. */
const REVIEW_EVERY_MS = 20;
/** Refusing takes time too, so a backlog of thousands is cut down in parts, between useful work. */
const MOST_SURPLUS_AT_ONCE = 256;

/** Why a waiter does not get its turn. */
export type Dismissal = 'refused' | 'abandoned';

/** What decides a request's place in a queue. */
export interface Standing {
  readonly priority: PriorityLevel;
  /** Whether it goes on with work that its caller has begun. Such calls come first within their priority. */
  readonly isLaterCall: boolean;
  /** Its client's, from `ClientShares`. */
  readonly weight: number;
}

export interface Waiter extends Standing {
  /** When it began to wait, perhaps in an earlier queue, as `maxWait` bounds the sum. */
  readonly since: number;
  /** Whether its client has left, or its deadline has passed. */
  isAbandoned(): boolean;
  dismiss(why: Dismissal): void;
}

export interface QueueOwner {
  maxWaitMs(): number;
  onRefusal(priority: PriorityLevel): void;
}

/** Serves higher priorities first. It refuses whoever has waited for `maxWait`, and in an overload all but a few. */
export class RequestQueue<W extends Waiter> {
  size = 0;
  /** Two for each priority, highest first. */
  private readonly lines = PRIORITIES.flatMap(() => [new Line<W>(), new Line<W>()]);
  private readonly review: Wakeup;

  constructor(
    private readonly clock: Clock,
    private readonly owner: QueueOwner,
    /** Called now and then while anybody waits. */
    onReview?: () => void,
  ) {
    const review = (): void => {
      onReview?.();
      for (const line of this.lines) this.prune(line, clock.now());
      this.reviewLater();
    };
    this.review = new Wakeup(clock, review, true);
  }

  sizeOf(priority: PriorityLevel): number {
    return (
      this.lineOf({ priority, isLaterCall: true }).size + this.lineOf({ priority, isLaterCall: false }).size
    );
  }

  add(waiter: W): void {
    const now = this.clock.now();
    const line = this.lineOf(waiter);
    line.add({ waiter, at: waiter.since, weight: waiter.weight }, now);
    if (++this.size > TUNING.mostWaiters) {
      const lowest = this.lines.findLast(({ size }) => size > 0)!;
      this.dismiss(lowest, lowest.heaviest!, now);
    }
    if (line.hasSurplus(now)) this.dismiss(line, line.heaviest!, now);
    this.review.by(Math.min(now + REVIEW_EVERY_MS, waiter.since + this.owner.maxWaitMs()));
  }

  /** Refuses, and gives true, if a request of that standing would only be surplus. */
  turnsAway(standing: Standing): boolean {
    const now = this.clock.now();
    const line = this.lineOf(standing);
    if (!line.isFullFor(standing.weight, now)) return false;
    line.noteFailure(now);
    this.owner.onRefusal(standing.priority);
    return true;
  }

  /** Takes out the waiter whose turn it is, of that priority or a higher one. */
  take(lowest: PriorityLevel = 'low'): W | undefined {
    const now = this.clock.now();
    for (const line of this.lines) {
      while (line.size > 0) {
        const place = line.next(now)!;
        if (this.hasFailed(place, now)) {
          this.dismiss(line, place, now);
          continue;
        }
        this.remove(line, place);
        line.noteServed(now);
        return place.waiter;
      }
      if (line === this.lineOf({ priority: lowest, isLaterCall: false })) break;
    }
  }

  /** Takes out every waiter, in order. */
  clear(): W[] {
    const waiters: W[] = [];
    for (const line of this.lines) {
      for (let place = line.oldest; place; place = line.oldest) {
        this.remove(line, place);
        waiters.push(place.waiter);
      }
    }
    this.review.cancel();
    return waiters;
  }

  private lineOf({ priority, isLaterCall }: Omit<Standing, 'weight'>): Line<W> {
    return this.lines[2 * PRIORITIES.indexOf(priority) + (isLaterCall ? 0 : 1)];
  }

  private hasFailed({ waiter, at }: Place<W>, now: number): boolean {
    return now >= at + this.owner.maxWaitMs() || waiter.isAbandoned();
  }

  private prune(line: Line<W>, now: number): void {
    while (line.size > 0 && this.hasFailed(line.oldest!, now)) this.dismiss(line, line.oldest!, now);
    for (let i = 0; i < MOST_SURPLUS_AT_ONCE && line.hasSurplus(now); i++)
      this.dismiss(line, line.heaviest!, now);
  }

  private dismiss(line: Line<W>, place: Place<W>, now: number): void {
    const { waiter } = place;
    const isAbandoned = waiter.isAbandoned();
    this.remove(line, place);
    if (isAbandoned) line.noteDeparture(now);
    else {
      line.noteFailure(now);
      this.owner.onRefusal(waiter.priority);
    }
    waiter.dismiss(isAbandoned ? 'abandoned' : 'refused');
  }

  private remove(line: Line<W>, place: Place<W>): void {
    line.remove(place);
    this.size--;
  }

  private reviewLater(): void {
    if (this.size === 0) return;
    const since = Math.min(...this.lines.map(({ oldest }) => oldest?.at ?? Infinity));
    this.review.by(Math.min(this.clock.now() + REVIEW_EVERY_MS, since + this.owner.maxWaitMs()));
  }
}
