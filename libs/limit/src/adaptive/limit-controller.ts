import type { Baseline } from './baseline.js';
import { Plateau } from './plateau.js';
import { type Sample, SampleWindow } from './sample-window.js';

const LOWEST_LIMIT = 2;
const LOWEST_FIRST_LIMIT = 8;
const PROBE_EVERY_MS = 5000;
/** A probe runs at this share of the concurrency that the dependency serves with no queue. */
const PROBE_SHARE = 0.7;
/** Others may keep a shared dependency busy during a probe, so one probe raises the baseline only this far. */
const MOST_PROBE_RISE = 1.05;
/** A probe that finds less than this share of the baseline may not have emptied the queue, and is repeated. */
const LARGE_DROP = 0.8;
/** A limit that has held nobody back for this long, and for four latencies, is lifted. */
const UNUSED_MS = 2000;

/** Every replica probes at the same moment of the wall clock, so that a shared dependency's queue really empties. */
const nextProbeAfter = (now: number): number => (Math.floor(now / PROBE_EVERY_MS) + 1) * PROBE_EVERY_MS;

/**
 * Steers one concurrency limit towards throughput × target latency, from when a queue is found until it has gone.
 * By Little's law that keeps the dependency busy, with a queue just long enough to take up the slack.
 */
export class LimitController {
  limit = 0;
  inFlight = 0;
  /** Whether the limit has done its work, and can be lifted. */
  isDone = false;
  /** Absent while the calls in flight drain to a lowered limit. */
  private window: SampleWindow | undefined;
  private last: Sample | undefined = undefined;
  /** The slow sample that later ones are compared with, to see whether cutting the limit helps. */
  private beforeCut: Sample | undefined = undefined;
  private limitBeforeProbe: number | undefined = undefined;
  private plateau = new Plateau();
  private probeAt: number;
  private heldAt: number;

  constructor(
    now: number,
    /** Whether the baselines were learned in calm, or must be probed for at once. */
    trustsBaselines: boolean,
    private readonly scaleBaselines: (factor: number) => void,
  ) {
    this.window = new SampleWindow(now);
    this.probeAt = trustsBaselines ? nextProbeAfter(now) : now;
    this.heldAt = now;
  }

  /** Takes over calls that are already running, and makes room for that share of them. */
  adopt(calls: number, share: number, now: number): void {
    const room = Math.ceil(calls * share);
    this.move(calls, now);
    if (this.limitBeforeProbe) this.limitBeforeProbe += room;
    else this.limit = Math.max(this.limit + room, LOWEST_FIRST_LIMIT);
    this.beforeCut = undefined;
  }

  /** Changes the number of calls in flight. */
  move(by: number, now: number): void {
    this.window?.elapse(this.inFlight, now);
    this.inFlight += by;
  }

  /** Notes that the limit held a call back. */
  hold(now: number): void {
    this.heldAt = now;
  }

  isUnused(now: number): boolean {
    return now - this.heldAt > Math.max(UNUSED_MS, 4 * (this.last?.targetMs ?? 0));
  }

  /** Notes an answer, after its `move`. */
  answer(baseline: Baseline, latencyMs: number, now: number): void {
    const { window, limitBeforeProbe } = this;
    if (!window) {
      if (this.inFlight < this.limit) this.window = new SampleWindow(now);
      return;
    }
    window.addAnswer(baseline, latencyMs);
    const wasNeeded = this.heldAt >= window.since;
    // A replica that sat a probe out would spoil it for the others, so only one that is still cutting hard does.
    const { last } = this;
    if (!limitBeforeProbe && now >= this.probeAt && last && last.latencyMs < 2 * last.targetMs && wasNeeded)
      return this.probe(last, now);

    const sample = window.read(limitBeforeProbe ? 'baseline' : 'target');
    if (!sample) return;
    if (!this.plateau.fits(sample)) this.plateau = new Plateau();
    this.plateau.add(sample, limitBeforeProbe !== undefined);
    if (this.plateau.rulesOutQueue) return this.giveUp(sample);
    if (limitBeforeProbe) return this.setLimit(limitBeforeProbe * this.learnFromProbe(sample, now), now);
    this.setLimit(isSlow(sample) ? this.cut(sample, now) : this.grow(sample, wasNeeded), now);
    this.isDone = !isSlow(sample) && this.isUnused(now);
    this.last = sample;
  }

  /** A baseline that is too low can keep the limit from growing for good, with no sample slow enough for a cut. */
  private giveUp({ baselineMs }: Sample): void {
    this.scaleBaselines(this.plateau.ms / baselineMs);
    this.isDone = true;
  }

  private setLimit(limit: number, now: number): void {
    this.limit = Math.max(LOWEST_LIMIT, Math.ceil(limit));
    this.window = this.inFlight > this.limit ? undefined : new SampleWindow(now);
  }

  private grow({ throughput, targetMs }: Sample, wasNeeded: boolean): number {
    this.beforeCut = undefined;
    const { limit } = this;
    return wasNeeded ? Math.min(Math.max(limit, throughput * targetMs), 2 * limit) : limit;
  }

  private cut(sample: Sample, now: number): number {
    const { beforeCut, last, limit } = this;
    // One slow window may be a pause of this process.
    if (last && !isSlow(last)) return limit;
    const change = beforeCut ? sample.latencyMs / beforeCut.latencyMs : NaN;

    // Half the concurrency at the same latency: the dependency is slower, and the queue is not of our making.
    if (
      beforeCut &&
      change >= 0.75 &&
      (sample.concurrency <= 0.55 * beforeCut.concurrency || limit <= LOWEST_LIMIT)
    ) {
      this.scaleBaselines(Math.min(sample.latencyMs, beforeCut.latencyMs) / sample.baselineMs);
      this.beforeCut = undefined;
      this.probeAt = nextProbeAfter(now);
      return 2 * beforeCut.concurrency;
    }
    if (!beforeCut || change < 0.75 || sample.concurrency > 0.9 * beforeCut.concurrency)
      this.beforeCut = sample;
    return Math.min(limit, sample.throughput * sample.targetMs);
  }

  private probe({ throughput, baselineMs }: Sample, now: number): void {
    this.limitBeforeProbe = this.limit;
    this.setLimit(PROBE_SHARE * throughput * baselineMs, now);
  }

  /** Corrects the baselines, and gives the factor for the limit. */
  private learnFromProbe({ latencyMs, baselineMs }: Sample, now: number): number {
    const found = Math.min(latencyMs / baselineMs, MOST_PROBE_RISE);
    const isLargeDrop = found < LARGE_DROP;
    this.scaleBaselines(isLargeDrop ? found : (1 + found) / 2);
    this.probeAt = isLargeDrop ? now : nextProbeAfter(now);
    this.limitBeforeProbe = this.beforeCut = this.last = undefined;
    return isLargeDrop ? found : 1;
  }
}

const isSlow = ({ latencyMs, targetMs }: Sample): boolean => latencyMs > 1.1 * targetMs;
