import type { Slot, Workload } from '../adaptive/adaptive-limit.js';
import { TUNING } from '../adaptive/tuning.js';
import { PRIORITIES, type PriorityLevel } from '../context/request-context.js';
import type { SheddingReason } from '../events.js';
import { type Listed, OrderedList } from '../ordered-list.js';
import type { Runtime } from '../runtime.js';
import { Wakeup } from '../time/wakeup.js';
import { WEIGHTS } from './client-shares.js';
import type { RefusalLog } from './refusal-log.js';

/** No event says that a waiter's client has left, so the queue looks. */
const REVIEW_EVERY_MS = 20;
/** Refusing takes time too, so a backlog of thousands is cut down in parts, between useful work. */
const MOST_SURPLUS_AT_ONCE = 256;

/** How a wait ends. */
export type Passage = 'admitted' | 'refused' | 'abandoned';

/** What decides a request's place in a queue. */
export interface Standing {
  readonly priority: PriorityLevel;
  /** Whether it goes on with work that its caller has begun. Such calls come first within their priority. */
  readonly isLaterCall: boolean;
  /** Its client's, from `ClientShares`. */
  readonly weight: number;
}

/** A request that began to wait `at` that time, perhaps in an earlier queue, as `maxWait` bounds the sum. */
export interface Waiter extends Standing, Listed<Waiter> {
  readonly workload: Workload;
  /** Whether its client has left, or its deadline has passed. */
  isAbandoned(): boolean;
  /** A load group admits it with a slot. */
  resume(passage: Passage, slot?: Slot): void;
}

/** What the queues of an app share. */
export interface QueueOwner {
  readonly runtime: Runtime;
  readonly settings: { readonly maxWait: number };
  readonly refusals: RefusalLog;
}

const isOccupied = ({ size }: { size: number }): boolean => size > 0;

/** The waiters of one rank, by their clients' weights and then by age. It knows whether it is keeping up. */
class Line {
  size = 0;
  private readonly lanes = Array.from({ length: WEIGHTS }, () => new OrderedList<Waiter>());
  /** How many more must arrive than are served for the backlog to reach a new height. */
  private belowPeak = 0;
  private peakAt = -Infinity;
  private emptyAt = 0;
  private reviewedAt = 0;
  /** All who were sent before this time have arrived. It lags while the event loop is too busy to read its sockets. */
  private heardUntil = 0;
  private overloadedUntil = -Infinity;
  private departures = 0;
  /** About as many as were served in the last `keptMs`. */
  private served = 0;
  private servedAt = 0;

  get oldest(): Waiter | undefined {
    let oldest: Waiter | undefined;
    for (const { first } of this.lanes) if (first && (!oldest || first.at < oldest.at)) oldest = first;
    return oldest;
  }

  /** The waiter to refuse first. */
  get heaviest(): Waiter {
    return this.lanes.findLast(isOccupied)!.first!;
  }

  /** A burst that is draining is served in order. A backlog that grows cannot all be served, so the freshest are. */
  next(now: number): Waiter {
    if (!this.isFallingBehind(now)) return this.oldest!;
    const { first, last } = this.lanes.find(isOccupied)!;
    return this.size > this.keptAt(now) ? last! : first!;
  }

  /** Whether it is overloaded, and has more waiters than it keeps then. */
  hasSurplus(now: number): boolean {
    return now < this.overloadedUntil && this.size > this.keptAt(now);
  }

  /** Whether one more of that weight would be surplus, with nobody heavier to refuse in its place. */
  isFullFor(weight: number, now: number): boolean {
    const ahead = this.lanes.reduce((sum, lane, each) => (each <= weight ? sum + lane.size : sum), 0);
    return now < this.overloadedUntil && ahead >= this.keptAt(now);
  }

  add(waiter: Waiter, now: number): void {
    if (this.size++ === 0) {
      this.emptyAt = now;
      this.belowPeak = 0;
    }
    this.lanes[waiter.weight].add(waiter);
    if (this.belowPeak > 0) this.belowPeak--;
    else this.peakAt = now;
  }

  remove(waiter: Waiter): void {
    this.lanes[waiter.weight].remove(waiter);
    this.size--;
  }

  /** The event loop reads its sockets between any two reviews. */
  noteReview(now: number): void {
    this.heardUntil = this.reviewedAt;
    this.reviewedAt = now;
    if (!this.isFallingBehind(now)) this.departures = 0;
  }

  /** It is overloaded if it fails a waiter while it falls behind. Some clients leave at any time, so one is no failure. */
  note(passage: Passage, now: number): void {
    if (passage === 'admitted') {
      this.served = this.servedLately(now) + 1;
      this.servedAt = now;
      this.belowPeak++;
    } else if (passage === 'refused' || ++this.departures >= TUNING.tellingDepartures) {
      if (this.isFallingBehind(now)) this.overloadedUntil = now + TUNING.overloadMs;
    }
  }

  private isFallingBehind(now: number): boolean {
    const isGrowing = this.heardUntil - this.peakAt < TUNING.growthMs && now - this.emptyAt > TUNING.growthMs;
    return isGrowing || now < this.overloadedUntil;
  }

  private keptAt(now: number): number {
    return Math.max(TUNING.fewestKept, this.servedLately(now));
  }

  private servedLately(now: number): number {
    return this.served * Math.exp((this.servedAt - now) / TUNING.keptMs);
  }
}

/** Serves higher priorities first. It refuses whoever has waited for `maxWait`, and in an overload all but a few. */
export class RequestQueue {
  size = 0;
  /** Two for each priority, highest first. */
  private readonly lines = PRIORITIES.flatMap(() => [new Line(), new Line()]);
  private readonly wakeup: Wakeup;

  constructor(
    private readonly owner: QueueOwner,
    private readonly reason: SheddingReason,
    /** Called now and then while anybody waits. */
    private readonly onReview?: () => void,
  ) {
    this.wakeup = new Wakeup(owner.runtime.clock, () => this.review(), true);
  }

  sizeOf(priority: PriorityLevel): number {
    return this.lineOf(priority, true).size + this.lineOf(priority, false).size;
  }

  add(waiter: Waiter): void {
    const now = this.owner.runtime.clock.now();
    const line = this.lineOf(waiter.priority, waiter.isLaterCall);
    line.add(waiter, now);
    if (++this.size > TUNING.mostWaiters) this.dismiss(this.lines.findLast(isOccupied)!.heaviest, now);
    if (line.hasSurplus(now)) this.dismiss(line.heaviest, now);
    this.reviewFor(waiter, now);
  }

  /** Refuses a request of that standing if it would only be surplus, and gives the reason. */
  turnAway({ priority, isLaterCall, weight }: Standing): SheddingReason | undefined {
    const now = this.owner.runtime.clock.now();
    const line = this.lineOf(priority, isLaterCall);
    if (!line.isFullFor(weight, now)) return undefined;
    line.note('refused', now);
    this.owner.refusals.add(priority, this.reason);
    return this.reason;
  }

  /** Takes out the waiter whose turn it is, for the caller to admit. */
  take(): Waiter | undefined {
    const now = this.owner.runtime.clock.now();
    while (this.size > 0) {
      const waiter = this.lines.find(isOccupied)!.next(now);
      if (!this.hasFailed(waiter, now)) return this.remove(waiter, 'admitted', now);
      this.dismiss(waiter, now);
    }
  }

  /** Takes out every waiter. */
  clear(): Waiter[] {
    const waiters: Waiter[] = [];
    for (let waiter = this.take(); waiter; waiter = this.take()) waiters.push(waiter);
    this.wakeup.cancel();
    return waiters;
  }

  private lineOf(priority: PriorityLevel, isLaterCall: boolean): Line {
    return this.lines[2 * PRIORITIES.indexOf(priority) + (isLaterCall ? 0 : 1)];
  }

  private hasFailed(waiter: Waiter, now: number): boolean {
    return now >= waiter.at + this.owner.settings.maxWait || waiter.isAbandoned();
  }

  private review(): void {
    const now = this.owner.runtime.clock.now();
    this.onReview?.();
    for (const line of this.lines) {
      line.noteReview(now);
      while (line.size > 0 && this.hasFailed(line.oldest!, now)) this.dismiss(line.oldest!, now);
      for (let i = 0; i < MOST_SURPLUS_AT_ONCE && line.hasSurplus(now); i++) this.dismiss(line.heaviest, now);
      if (line.size > 0) this.reviewFor(line.oldest!, now);
    }
  }

  private reviewFor({ at }: Waiter, now: number): void {
    this.wakeup.by(Math.min(now + REVIEW_EVERY_MS, at + this.owner.settings.maxWait));
  }

  private dismiss(waiter: Waiter, now: number): void {
    const passage = waiter.isAbandoned() ? 'abandoned' : 'refused';
    this.remove(waiter, passage, now);
    if (passage === 'refused') this.owner.refusals.add(waiter.priority, this.reason);
    waiter.resume(passage);
  }

  private remove(waiter: Waiter, passage: Passage, now: number): Waiter {
    const line = this.lineOf(waiter.priority, waiter.isLaterCall);
    line.remove(waiter);
    line.note(passage, now);
    this.size--;
    return waiter;
  }
}
