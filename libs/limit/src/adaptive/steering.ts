import { Sample } from './sample.js';
import { TUNING } from './tuning.js';
import type { Suspicion } from './watch.js';
import { type Answer, clamp, type Slot, type Workload } from './workload.js';

/** The calls that measure one limit. They are chosen as they begin, or the quickest would be too many. */
class Round extends Sample {
  readonly running = new Set<Slot>();

  constructor(
    readonly size: number,
    /** The limit to go back to, if this round is a dip. */
    readonly limitAfter?: number,
  ) {
    super();
  }
}

/** A round that later ones are compared with, for as long as their latency is level with its own. */
interface Reference {
  readonly concurrency: number;
  readonly latencyMs: number;
  /** When a round at a much lower concurrency was first found to be no faster. */
  inVainSince?: number;
}

/**
 * The phase with a limit. Round by round, it scales the limit by target latency / measured latency, which keeps the
 * dependency busy behind a short queue. If fewer calls at once are no faster, there is no queue to shorten.
 */
export class Steering {
  readonly name = 'limiting';
  limit: number;
  private readonly slots: Set<Slot>;
  /** The calls of workloads that had not been seen in the queue. */
  private readonly scouts = new Set<Slot>();
  private round = new Round(TUNING.fewestCalls);
  private reference: Reference | undefined = undefined;
  /** A trial ends at the first sign of a mistake. A limit is proven once a cut has made calls faster. */
  private standing: Suspicion | 'proven' | 'mistaken';
  private dipAt = Infinity;
  private heldAt: number;
  /** Of the answers since `latencyMs` was last set. */
  private readonly latencies: number[] = [];

  constructor(
    /** Prompt answers from before this time clear no workload. */
    readonly since: number,
    running: Slot[],
    /** Of the latest answers. */
    private latencyMs: number,
    suspicion: Suspicion,
    now: number,
    /** Told that, with no queue, the held calls take this multiple of what was thought usual. */
    private readonly scaleUsual: (factor: number) => void,
  ) {
    this.slots = new Set(running);
    this.limit = Math.ceil(running.length * TUNING.cutShare);
    this.standing = suspicion;
    this.heldAt = now;
    for (const slot of running.slice(-this.round.size)) {
      slot.concurrency = running.length;
      this.round.running.add(slot);
    }
  }

  get isDraining(): boolean {
    return this.slots.size > this.limit;
  }

  /** It first writes off the calls that may never end, or they would hold their slots for good. */
  hasRoom(now: number): boolean {
    const overdueAt = now - Math.max(TUNING.writeOffMs, TUNING.writeOffLatencies * this.latencyMs);
    for (const slot of this.slots) {
      if (slot.at > overdueAt) break;
      this.remove(slot);
    }
    if (this.slots.size < this.limit) return true;
    this.heldAt = now;
    return false;
  }

  /** Only an answer can show that a workload is outside the queue, so until it is seen there its calls need no room. */
  mayScout(workload: Workload, now: number): boolean {
    return (
      !workload.isDelayed && !workload.isOverdue(now) && this.scouts.size < TUNING.scoutsPerSlot * this.limit
    );
  }

  /** Whether the limit was a mistake, or has held nobody for a while. */
  isOver(now: number): boolean {
    if (this.standing === 'mistaken') return true;
    return now - this.heldAt > TUNING.unusedMs && this.slots.size < this.limit;
  }

  add(slot: Slot): void {
    const { round, limit } = this;
    slot.concurrency = this.slots.add(slot).size;
    if (!slot.workload.isDelayed) this.scouts.add(slot);
    if (slot.concurrency <= limit && round.answers + round.running.size < round.size) round.running.add(slot);
  }

  remove(slot: Slot): void {
    this.slots.delete(slot);
    this.scouts.delete(slot);
    this.round.running.delete(slot);
  }

  /** Takes in the running calls of a workload that is now held, or lets go of those of one that is cleared. */
  regroup(running: Slot[], isHeld: boolean): void {
    for (const slot of running) {
      if (isHeld) this.slots.add(slot);
      else this.remove(slot);
    }
    if (isHeld) this.limit += Math.ceil(running.length * TUNING.cutShare);
    this.reference = undefined;
  }

  answer(answer: Answer): void {
    const { slot, latencyMs, at: now } = answer;
    const { round } = this;
    // Calls that were written off count too, or a latency beyond the write-off would never be seen.
    // A cache hit counts as a usual call, or a slow route's other calls would all be written off.
    if (this.latencies.push(Math.max(latencyMs, slot.workload.usualMs)) === TUNING.fewestCalls) {
      const sorted = this.latencies.splice(0).sort((a, b) => a - b);
      this.latencyMs = sorted[Math.floor(TUNING.writeOffQuantile * (sorted.length - 1))]!;
    }
    if (round.running.has(slot)) {
      round.add(answer);
      if (round.answers >= round.size * TUNING.mostShare) return this.conclude(round, now);
    }
    if (now < this.dipAt || this.isDraining) return;
    this.dipAt = Infinity;
    this.begin(this.limit * TUNING.dipShare, this.limit);
  }

  private conclude(round: Round, now: number): void {
    const { concurrency, latencyMs } = round;
    const reference = (this.reference ??= { concurrency, latencyMs });
    const change = latencyMs / reference.latencyMs - 1;
    const wasCut = concurrency <= Math.max(1, TUNING.tellingShare * reference.concurrency);
    if (change < -TUNING.provingShare || !round.isSlow) this.standing = 'proven';
    if (this.standing === 'proven') this.dipAt = Math.min(this.dipAt, nextDip(now));

    if (round.lateShare >= TUNING.mostShare) return this.cutForLateness(round);
    if (wasCut && round.isSlow && change >= -TUNING.levelShare) return this.doubt(round, reference, now);
    if (Math.abs(change) > TUNING.levelShare || concurrency > reference.concurrency || !round.isSlow) {
      this.reference = { concurrency, latencyMs };
    }
    if (round.limitAfter) return this.endDip(round, round.limitAfter);
    this.steer(round);
  }

  private steer({ concurrency, latencyMs, targetMs, isSlow }: Round): void {
    const factor = clamp(targetMs / latencyMs, TUNING.cutShare, 1 / TUNING.cutShare);
    const limit = concurrency * factor + (this.standing === 'proven' ? TUNING.spareSlots : 0);
    this.begin(isSlow ? limit : Math.max(limit, this.limit));
  }

  /** A latency that clients do not wait for is of no use, whatever its cause, and is never taken for usual. */
  private cutForLateness({ concurrency, latencyMs, usualMs }: Round): void {
    this.reference = { concurrency, latencyMs };
    // The first round's calls began before there was a limit, at twice its height.
    this.begin(Math.min(concurrency, this.limit) * TUNING.cutShare + TUNING.spareSlots);
    const factor = (latencyMs * TUNING.cutShare) / TUNING.slowFactor / usualMs;
    if (factor < 1) this.scaleUsual(factor);
  }

  /** A cut has not made calls faster. Either the dependency is slower, or other replicas have yet to cut. */
  private doubt(round: Round, reference: Reference, now: number): void {
    const { latencyMs, usualMs } = round;
    const isProven = this.standing === 'proven';
    const isLevel = latencyMs <= reference.latencyMs * (1 + TUNING.levelShare);
    if (!isLevel) this.reference = { concurrency: (isProven ? round : reference).concurrency, latencyMs };
    const isInVain = isLevel && now - (reference.inVainSince ??= now) >= TUNING.doubtMs;
    if (!isInVain && this.standing !== 'trial') return this.begin(this.limit, round.limitAfter);

    if (isProven) {
      this.reference = undefined;
      this.begin(reference.concurrency / TUNING.cutShare);
      this.scaleUsual(latencyMs / usualMs);
    } else {
      if (isLevel) round.adopt();
      this.standing = 'mistaken';
    }
  }

  /** Calls that are faster than usual show that the usual was learned behind a queue, and the dip goes deeper. */
  private endDip({ latencyMs, errorMs, usualMs }: Round, limitAfter: number): void {
    const factor = (latencyMs + TUNING.dipSignificance * errorMs) / usualMs;
    if (factor > 1 - TUNING.provingShare) return this.begin(limitAfter);
    this.begin(this.limit * TUNING.cutShare, Math.max(limitAfter * factor, this.limit));
    this.scaleUsual(factor);
  }

  private begin(limit: number, limitAfter?: number): void {
    this.limit = Math.max(1, Math.round(limit));
    const size = this.standing === 'proven' ? Math.min(this.limit, TUNING.roundCalls) : 0;
    this.round = new Round(Math.max(size, TUNING.fewestCalls), limitAfter);
  }
}

/** Every replica dips at the same moment of the wall clock, so that a shared dependency's queue really empties. */
const nextDip = (now: number): number => (Math.floor(now / TUNING.dipEveryMs) + 1) * TUNING.dipEveryMs;
