import type { Clock } from '../time/clock.js';
import type { Timer } from '../time/timer-heap.js';
import { PRIORITIES, type PriorityLevel } from './load-shedding.js';

export const MOST_WAITERS = 10_000;
/** The longest wait of a congested priority. Little of a long queue would be served anyway. */
const BRIEF_WAIT_MS = 50;
/** A priority is congested for this long after it refuses… */
const CONGESTED_MS = 1000;
/** …or until nobody has had to wait for this long. */
const RECOVERY_MS = 100;
const CHECK_EVERY_MS = 10;
/** Refusing takes time too, so a long queue that turns congested is cut down bit by bit, between useful work. */
const MOST_EARLY_REFUSALS = 8;
/** So many clients in a row who gave up after a real wait show that `maxWait` is longer than their patience. */
const TELLING_DEPARTURES = 3;
const SHORTEST_PAUSE_MS = 200;
const FORGIVE_PAUSE_EVERY_MS = 5000;

/** Why a waiter does not get its turn. */
export type Dismissal = 'refused' | 'client-left';

export interface Waiter {
  readonly priority: PriorityLevel;
  /** How long an earlier queue held it, as `maxWait` bounds the sum. */
  readonly waitedMs: number;
  hasLeft(): boolean;
  dismiss(why: Dismissal): void;
}

export interface QueueOwner {
  maxWaitMs(): number;
  onRefusal(priority: PriorityLevel): void;
}

/** The waiters of one priority, oldest first. */
class Line<W> {
  readonly places: { readonly waiter: W; since: number }[] = [];
  congestedUntil = -Infinity;
  departures = 0;

  constructor(readonly priority: PriorityLevel) {}
}

/**
 * Serves higher priorities first, and each in order of arrival. A priority that has had to refuse is congested:
 * it serves the newest first and waits only briefly, so that what it serves is still wanted.
 */
export class AdmissionQueue<W extends Waiter> {
  size = 0;
  private readonly lines = PRIORITIES.map((priority) => new Line<W>(priority));
  private timer: Timer | undefined = undefined;
  private addedAt = -Infinity;
  private checkedAt = 0;
  private pausedAt = -Infinity;

  constructor(
    private readonly clock: Clock,
    private readonly owner: QueueOwner,
  ) {}

  sizeOf(priority: PriorityLevel): number {
    return this.lineOf(priority).places.length;
  }

  add(waiter: W): void {
    const now = this.clock.now();
    if (this.size === 0) this.wake(now);
    this.addedAt = now;

    const { places } = this.lineOf(waiter.priority);
    const since = now - waiter.waitedMs;
    places.splice(places.findLastIndex((place) => place.since <= since) + 1, 0, { waiter, since });
    if (++this.size > MOST_WAITERS) this.dismissOldest(this.lines.findLast(isOccupied)!, now);
    this.setTimer(now);
  }

  /** Takes out the waiter whose turn it is, of that priority or a higher one. */
  take(lowest: PriorityLevel = 'low'): W | undefined {
    const now = this.clock.now();
    this.expire(now);
    for (const line of this.lines) {
      while (isOccupied(line)) {
        const { waiter, since } = now < line.congestedUntil ? line.places.pop()! : line.places.shift()!;
        this.size--;
        if (!waiter.hasLeft()) {
          line.departures = 0;
          return waiter;
        }
        if (now - since > BRIEF_WAIT_MS && ++line.departures >= TELLING_DEPARTURES) {
          line.congestedUntil = now + CONGESTED_MS;
        }
        waiter.dismiss('client-left');
      }
      if (line.priority === lowest) break;
    }
  }

  /** Takes out every waiter. */
  clear(): W[] {
    this.clock.clearTimer(this.timer);
    this.timer = undefined;
    this.size = 0;
    return this.lines.flatMap(({ places }) => places.splice(0).map(({ waiter }) => waiter));
  }

  private lineOf(priority: PriorityLevel): Line<W> {
    return this.lines[PRIORITIES.indexOf(priority)];
  }

  private wake(now: number): void {
    this.checkedAt = now;
    if (now - this.addedAt > RECOVERY_MS) for (const line of this.lines) line.congestedUntil = -Infinity;
  }

  /** When the oldest waiter of a line has waited long enough. */
  private deadlineOf(line: Line<W>, now: number): number {
    if (!isOccupied(line)) return Infinity;
    const isBrief = now < line.congestedUntil && line.priority !== 'critical';
    return line.places[0].since + Math.min(this.owner.maxWaitMs(), isBrief ? BRIEF_WAIT_MS : Infinity);
  }

  private expire(now: number): void {
    this.forgivePause(now);
    const overdueSince = now - this.owner.maxWaitMs();
    for (const line of this.lines) {
      let early = 0;
      while (this.deadlineOf(line, now) <= now) {
        if (line.places[0].since > overdueSince && ++early > MOST_EARLY_REFUSALS) break;
        this.dismissOldest(line, now);
      }
    }
  }

  /** One stop of the whole process, as for garbage collection, is no overload, and does not count as waiting. */
  private forgivePause(now: number): void {
    const gapMs = now - this.checkedAt;
    this.checkedAt = now;
    if (gapMs < SHORTEST_PAUSE_MS) return;
    const isIsolated = now - this.pausedAt > FORGIVE_PAUSE_EVERY_MS;
    this.pausedAt = now;
    if (!isIsolated || this.lines.some((line) => now - gapMs < line.congestedUntil)) return;
    for (const { places } of this.lines) for (const place of places) place.since += gapMs;
  }

  private dismissOldest(line: Line<W>, now: number): void {
    const { waiter } = line.places.shift()!;
    this.size--;
    line.congestedUntil = now + CONGESTED_MS;
    if (waiter.hasLeft()) return waiter.dismiss('client-left');
    waiter.dismiss('refused');
    this.owner.onRefusal(waiter.priority);
  }

  private setTimer(now: number): void {
    if (this.timer || this.size === 0) return;
    const dueAt = Math.min(now + CHECK_EVERY_MS, ...this.lines.map((line) => this.deadlineOf(line, now)));
    this.timer = this.clock.setTimer(Math.max(dueAt, now + 1), this.onTimer, true);
  }

  private readonly onTimer = (): void => {
    const now = this.clock.now();
    this.timer = undefined;
    this.expire(now);
    this.setTimer(now);
  };
}

const isOccupied = (line: Line<unknown>): boolean => line.places.length > 0;
