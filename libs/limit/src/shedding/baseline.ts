import { LatencyTrend } from './latency-trend.js';

/** Latency may rise by this much, or by the baseline if that is more, before it counts as a queue. */
const LEAST_SLACK_MS = 50;
/** The first answers are averaged. After them, the baseline follows slowly. */
const FIRST_ANSWERS = 30;
const FOLLOW_MS = 30_000;
const FOLLOW_DROP_MS = 1000;
/** A rise that has not followed concurrency for this long, and for three latencies, is the new baseline. */
const SETTLE_MS = 1000;
const TELLING_DELAYS = 3;

/** The latency that one route has with no queue, and whether it has one now. */
export class Baseline {
  ms = 0;
  answers = 0;
  /** The mean of about the last ten answers. */
  recentMs = 0;
  private jitterMs = 0;
  private learnedAt = 0;
  /** There is one from the start, since an app may start under overload, and one during each rise. */
  private trend: LatencyTrend | undefined = new LatencyTrend(-Infinity);
  private delays = 0;
  private firstDelayAt = 0;

  get slackMs(): number {
    return Math.max(this.ms, LEAST_SLACK_MS);
  }

  get targetMs(): number {
    return this.ms + this.slackMs;
  }

  /** Takes every answer, before anything else does. */
  count(latencyMs: number): void {
    this.recentMs += (latencyMs - this.recentMs) / Math.min(++this.answers, 10);
  }

  /** Learns from an answer, and gives whether latency has left the baseline because calls wait behind each other. */
  showsQueue(latencyMs: number, concurrency: number, now: number): boolean {
    const isYoung = this.answers <= FIRST_ANSWERS;
    const hasRisen = this.answers > 1 && this.recentMs > this.targetMs;
    this.trend = hasRisen || isYoung ? (this.trend ?? new LatencyTrend(now)) : undefined;
    const { trend } = this;
    // A route may answer most calls at once, as from a cache. Only the others can tell of a queue.
    if (isYoung || latencyMs > this.targetMs) trend?.add(concurrency, latencyMs);
    if (trend?.followsConcurrency) return hasRisen;

    if (!trend || isYoung) this.learn(latencyMs, now);
    else if (trend.samples >= FIRST_ANSWERS && now - trend.since > Math.max(SETTLE_MS, 3 * trend.meanMs)) {
      this.ms = trend.meanMs;
      this.trend = undefined;
    }
    return false;
  }

  /**
   * The same while other routes are being limited. They keep a shared queue short and level, so there is no trend
   * to find: a few answers in a row that are later than this route's jitter explains must do.
   */
  sharesQueue(latencyMs: number, now: number): boolean {
    const allowedMs = Math.max(LEAST_SLACK_MS, Math.min(this.ms, 4 * this.jitterMs));
    this.trend = undefined;
    if (this.answers > 1 && latencyMs > this.ms + allowedMs) {
      if (this.delays++ === 0) this.firstDelayAt = now;
      // One pause of this process delays all the calls that are out, but none that begins after it.
      return this.delays >= TELLING_DELAYS && now - latencyMs >= this.firstDelayAt;
    }
    this.delays = 0;
    this.learn(latencyMs, now);
    return this.recentMs > this.targetMs + this.slackMs;
  }

  /** Forgets a queue that has gone. */
  calm(): void {
    this.recentMs = this.ms;
    this.trend = undefined;
    this.delays = 0;
  }

  private learn(latencyMs: number, now: number): void {
    const followMs = this.recentMs < this.ms / 2 ? FOLLOW_DROP_MS : FOLLOW_MS;
    const weight =
      this.answers <= FIRST_ANSWERS
        ? 1 / this.answers
        : Math.min((now - this.learnedAt) / followMs, 1 / FIRST_ANSWERS);
    if (this.answers > 1) this.jitterMs += (Math.abs(latencyMs - this.ms) - this.jitterMs) * weight;
    this.ms += (latencyMs - this.ms) * weight;
    this.learnedAt = now;
  }
}
