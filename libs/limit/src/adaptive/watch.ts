import { Sample } from './sample.js';
import { TUNING } from './tuning.js';
import type { Answer, Workload } from './workload.js';

/** How sure it is that calls are slow because they queue. */
export type Suspicion = 'presumed' | 'trial';

/** The rate at which calls begin, now and in calm. */
export class Traffic {
  private lastAt: number | undefined = undefined;
  private recentGapMs = 0;
  private calmCalls = 0;
  private calmMs = 0;

  get hasSurged(): boolean {
    return this.recentGapMs * TUNING.surgeFactor * this.calmCalls < this.calmMs;
  }

  get isYoung(): boolean {
    return this.calmMs < TUNING.youngMs;
  }

  count(now: number): void {
    const gapMs = Math.min(now - (this.lastAt ?? now), TUNING.calmMs);
    const kept = 1 - gapMs / TUNING.calmMs;
    this.lastAt = now;
    this.calmCalls = this.calmCalls * kept + 1;
    this.calmMs = this.calmMs * kept + gapMs;
    const calls = Math.max(TUNING.surgeCalls, (TUNING.surgeMs * this.calmCalls) / (this.calmMs || Infinity));
    this.recentGapMs += (gapMs - this.recentGapMs) / Math.min(this.calmCalls, calls);
  }
}

/** A regression of latency on some figure of each call, by Welford's method. */
class Trend {
  private calls = 0;
  private meanFigure = 0;
  private meanMs = 0;
  private figureSquares = 0;
  private latencySquares = 0;
  private products = 0;

  add(figure: number, latencyMs: number): void {
    const [figureStep, latencyStep] = [figure - this.meanFigure, latencyMs - this.meanMs];
    this.meanFigure += figureStep / ++this.calls;
    this.meanMs += latencyStep / this.calls;
    this.figureSquares += figureStep * (figure - this.meanFigure);
    this.latencySquares += latencyStep * (latencyMs - this.meanMs);
    this.products += figureStep * (latencyMs - this.meanMs);
  }

  /** It is 0 unless latency climbs by more than chance would explain. */
  slope(significance = TUNING.significance, fewestCalls = TUNING.fewestCalls): number {
    if (this.calls < fewestCalls || this.products <= 0) return 0;
    const slope = this.products / this.figureSquares;
    const explained = slope * this.products;
    const noise = (this.latencySquares - explained) / (this.calls - 2);
    return explained > significance ** 2 * noise ? slope : 0;
  }
}

/** The answers of the workloads that are not cleared, pooled until they prove usual or not. */
class Evidence extends Sample {
  /** Of the slow answers alone, as a step from prompt to slow is no climb. */
  readonly byTime = new Trend();
  readonly byConcurrency = new Trend();
  private latestPromptShare = 0;
  latestLateShare = 0;
  lastAt: number;

  constructor(readonly beganAt: number) {
    super();
    this.lastAt = beganAt;
  }

  get isTelling(): boolean {
    return this.answers >= TUNING.fewestCalls;
  }

  get isMostlyDelayed(): boolean {
    return this.latestPromptShare * (1 + TUNING.promptWeight) <= 1;
  }

  override add(answer: Answer): void {
    const { slot, latencyMs, speed, isLate, at } = answer;
    super.add(answer);
    this.lastAt = at;
    this.latestPromptShare += (Number(speed === 'prompt') - this.latestPromptShare) / TUNING.fewestCalls;
    this.latestLateShare += (Number(isLate) - this.latestLateShare) / TUNING.fewestCalls;
    if (speed !== 'slow') return;
    this.byTime.add(slot.at, latencyMs);
    this.byConcurrency.add(slot.concurrency, latencyMs);
  }
}

/** The phase with no limit. It learns what is usual, and looks for a reason to put slow calls down to a queue. */
export class Watch {
  readonly name = 'watching';
  evidence: Evidence;
  /** Prompt answers from before this time clear no workload. */
  private since: number;

  constructor(
    private readonly all: Workload,
    private readonly traffic: Traffic,
    now: number,
  ) {
    this.evidence = new Evidence(now);
    this.since = now;
  }

  /** When the calls that are now slow began to be so. */
  get slowSince(): number {
    return Math.max(this.since, this.evidence.beganAt);
  }

  answer(answer: Answer): Suspicion | undefined {
    const { all, evidence } = this;
    const { slot, latencyMs, at } = answer;
    const { workload } = slot;
    const wasCalm = all.isClearedSince() && !(evidence.isSlow && evidence.isTelling);
    if (wasCalm && !workload.isKnown) {
      workload.learn(latencyMs, 1, at);
      return;
    }

    // When nearly all answers turn slow, quiet workloads need not each find it out.
    all.count(answer, -Infinity, TUNING.slowWeight);
    if (wasCalm && !all.isClearedSince()) this.since = at;
    const wasCleared = workload.isClearedSince(this.since);
    workload.count(answer, this.since, TUNING.slowWeight);
    if (!wasCleared) return this.weigh(answer);
    workload.learn(latencyMs, 1, at);
  }

  private weigh(answer: Answer): Suspicion | undefined {
    const { at } = answer;
    // A queue gives answers without a break, so those before one tell nothing of those after it.
    if (at - this.evidence.lastAt > Math.max(TUNING.writeOffMs, this.evidence.latencyMs)) {
      this.evidence.teach(at);
      this.evidence = new Evidence(at);
    }
    const { evidence } = this;
    evidence.add(answer);
    if (this.isSurgeQueueing()) return 'presumed';
    if (!evidence.isTelling) return;

    if (evidence.isSlow && this.all.isKnown) {
      const suspicion = this.suspicion();
      const settleMs = Math.max(TUNING.settleMs, TUNING.settleLatencies * evidence.latencyMs);
      if (suspicion || at - evidence.beganAt < settleMs) return suspicion;
      if (evidence.byTime.slope() === 0) evidence.adopt();
    } else evidence.teach(at);
    this.since = evidence.beganAt;
    this.evidence = new Evidence(at);
  }

  /** A surge builds a queue so fast that it cannot wait for as much evidence. */
  private isSurgeQueueing(): boolean {
    const { byConcurrency, isSlow, isMostlyDelayed } = this.evidence;
    const { surgeSignificance, surgeAnswers } = TUNING;
    return (
      isSlow &&
      isMostlyDelayed &&
      this.all.isKnown &&
      this.traffic.hasSurged &&
      byConcurrency.slope(surgeSignificance, surgeAnswers) > 0
    );
  }

  /** Slow calls alone are no reason. They must hurt clients, or go on getting slower in a way that soon will. */
  private suspicion(): Suspicion | undefined {
    const { traffic } = this;
    const { byTime, latencyMs, usualMs, isMostlyDelayed, latestLateShare } = this.evidence;
    if (!isMostlyDelayed) return undefined;
    if (latestLateShare > TUNING.lateShare) return 'presumed';
    const isFarBehind = latencyMs > Math.max(TUNING.boundMs, TUNING.boundFactor * usualMs);
    // Behind a queue, the slope is load / capacity - 1.
    return byTime.slope() > (isFarBehind || traffic.isYoung ? 0 : TUNING.steepSlope) ? 'trial' : undefined;
  }
}
