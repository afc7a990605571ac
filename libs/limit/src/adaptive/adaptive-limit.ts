import type { Clock } from '../time/clock.js';
import { LimitController } from './limit-controller.js';
import { type Slot, Workload } from './workload.js';

export type { Slot, Workload };

const REVIEW_EVERY_MS = 250;
/** A baseline from fewer answers may have been learned under overload. */
const TRUSTED_ANSWERS = 200;

/**
 * A concurrency limit that finds itself. There is none until a workload's calls queue at their dependency.
 * Such workloads then share one, and the others are never held. It has no queue and no timer of its own.
 */
export class AdaptiveLimit {
  /** The running calls of all workloads. */
  inFlight = 0;
  private readonly workloads: Workload[] = [];
  private readonly limited = new Set<Workload>();
  /** One that is freed and then limited again, as a route with a cache may be, stays limited. */
  private readonly freed = new Set<Workload>();
  /** Present while any workload is limited. */
  private controller: LimitController | undefined = undefined;
  private reviewAt = -Infinity;

  constructor(private readonly clock: Clock) {}

  /** `Infinity` while there is none. */
  get limit(): number {
    this.liftIfUnused(this.clock.now());
    return this.controller?.limit ?? Infinity;
  }

  /** Whether a limited workload could start a call. */
  get hasRoom(): boolean {
    return !this.controller || this.controller.inFlight < this.controller.limit;
  }

  addWorkload(): Workload {
    const workload = new Workload();
    this.workloads.push(workload);
    return workload;
  }

  isLimited(workload: Workload): boolean {
    return this.controller !== undefined && this.limited.has(workload);
  }

  /** Starts a call if there is room for it. Each slot must be given to `leave` or `cancel`, once. */
  tryEnter(workload: Workload): Slot | undefined {
    const now = this.clock.now();
    if (now >= this.reviewAt) this.review(now);
    if (workload.isStalled && !workload.takeTrial()) return undefined;
    if (this.hasRoom || !this.limited.has(workload)) return this.enter(workload, now);
    this.controller!.hold(now);
    return undefined;
  }

  /** Starts a call, with or without room. */
  enter(workload: Workload, now = this.clock.now()): Slot {
    const slot = { workload, at: now, concurrency: this.inFlight++, isRunning: true };
    workload.running.add(slot);
    if (this.isLimited(workload)) this.controller!.move(1, now);
    return slot;
  }

  /** Ends a call that has had its answer, good or bad, and learns from its latency. */
  leave(slot: Slot): void {
    const { workload, at, concurrency } = slot;
    const { baseline } = workload;
    const { controller } = this;
    const now = this.clock.now();
    const latencyMs = now - at;
    this.cancel(slot, now);
    workload.answer(latencyMs, now);

    if (controller && this.limited.has(workload)) {
      controller.answer(baseline, latencyMs, now);
      if (controller.isDone) this.lift();
      else if (workload.isPrompt) this.freeIfBystander(workload, now);
      return;
    }
    const isQueueing =
      baseline.showsQueue(latencyMs, concurrency, now) ||
      (controller && baseline.sharesQueue(latencyMs, now));
    if (isQueueing && workload.running.size > 0) this.impose(workload, now);
  }

  /** Ends a call that tells nothing of latency, such as one that never ran. */
  cancel(slot: Slot, now = this.clock.now()): void {
    if (!slot.isRunning) return;
    slot.isRunning = false;
    slot.workload.running.remove(slot);
    this.inFlight--;
    if (this.isLimited(slot.workload)) this.controller!.move(-1, now);
  }

  private impose(workload: Workload, now: number): void {
    this.controller ??= new LimitController(now, workload.baseline.answers >= TRUSTED_ANSWERS, (factor) => {
      for (const { baseline } of this.limited) baseline.scale(factor);
    });
    this.limited.add(workload);
    const { running, baseline } = workload;
    this.controller.adopt(running.size, Math.min(1, baseline.targetMs / baseline.recentMs), now);
  }

  /** A workload that is prompt while others are delayed does not share their queue. */
  private freeIfBystander(workload: Workload, now: number): void {
    if (this.freed.has(workload) || ![...this.limited].some((other) => other.isDelayedBeside(workload)))
      return;
    this.controller!.move(-workload.running.size, now);
    this.limited.delete(workload);
    this.freed.add(workload);
    workload.baseline.calm();
  }

  private lift(): void {
    for (const { baseline } of this.limited) baseline.calm();
    this.limited.clear();
    this.freed.clear();
    this.controller = undefined;
  }

  /** With little or no traffic, no sample comes to say that the limit is done. */
  private liftIfUnused(now: number): void {
    if (this.controller?.inFlight === 0 && this.controller.isUnused(now)) this.lift();
  }

  /** Writes off the calls that may never end, or they would hold their slots for good. */
  private review(now: number): void {
    this.reviewAt = now + REVIEW_EVERY_MS;
    for (const workload of this.workloads) for (const slot of workload.review(now)) this.cancel(slot, now);
    this.liftIfUnused(now);
  }
}
