import { LatencyTrend } from './latency-trend.js';

/** Latency may rise by this much, or by the baseline if that is more, before it counts as a queue. */
const LEAST_SLACK_MS = 50;
/** The first answers are all taken for the baseline, unless they show a queue already. */
const FIRST_ANSWERS = 30;
/** The baseline is the mean of up to so many answers. After them, it follows slowly. */
const AVERAGED_ANSWERS = 500;
const FOLLOW_MS = 30_000;
/** A rise that has not followed concurrency for this long, and for three latencies, is the new baseline. */
const SETTLE_MS = 1000;
/** A run of delays is telling if it has this length, and would come about by chance less often than this. */
const [FEWEST_DELAYS, CHANCE] = [3, 1e-6];

/** A time in which some answers are slower than the target, for a cause that is not known yet. */
class Rise {
  readonly trend = new LatencyTrend();
  lastHighAt = 0;
  /** Of all its answers. */
  meanMs = 0;
  private answers = 0;

  constructor(readonly since: number) {}

  add(latencyMs: number): void {
    this.meanMs += (latencyMs - this.meanMs) / ++this.answers;
  }

  addHigh(concurrency: number, latencyMs: number, now: number): void {
    this.trend.add(concurrency, latencyMs);
    this.lastHighAt = now;
  }

  hasSettled(now: number): boolean {
    return (
      this.trend.samples >= FIRST_ANSWERS && now - this.since > Math.max(SETTLE_MS, 3 * this.trend.meanMs)
    );
  }
}

/** The mean latency that one route has with no queue, and whether it has one now. */
export class Baseline {
  ms = 0;
  answers = 0;
  /** The mean of about the last ten answers. */
  recentMs = 0;
  /** What `ms` will be if the latest answers turn out to have met no queue. */
  private tentativeMs = 0;
  private jitterMs = 0;
  private learnedAt = 0;
  /** The first answers make one too, since an app may start under overload. */
  private rise: Rise | undefined = undefined;
  /** The share of answers that are delayed with no queue, and the present run of them. */
  private delayShare = 0;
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
    this.countDelay(latencyMs, now);
    // A route may answer most calls at once, as from a cache. Only the others can tell of a queue.
    if (isYoung || latencyMs > this.targetMs)
      (this.rise ??= new Rise(now)).addHigh(concurrency, latencyMs, now);
    else if (this.rise && now - this.rise.lastHighAt > 4 * this.targetMs) this.rise = undefined;

    const { rise } = this;
    rise?.add(latencyMs);
    if (rise?.trend.showsQueue(now - rise.since)) return this.recentMs > this.targetMs;

    this.learn(latencyMs, now);
    if (this.answers === FIRST_ANSWERS) this.rise = undefined;
    if (!rise || isYoung) this.ms = this.tentativeMs;
    else if (rise.hasSettled(now)) {
      this.ms = rise.meanMs > this.targetMs ? rise.meanMs : this.tentativeMs;
      this.calm();
    }
    return false;
  }

  /**
   * Whether the route shares the queue of others that are being limited. They keep it short and level, so there is
   * no trend to find, and a run of delays must do. One pause of this process delays no call that begins after it.
   */
  sharesQueue(latencyMs: number, now: number): boolean {
    const { delays } = this;
    return (
      delays >= FEWEST_DELAYS && this.delayShare ** delays < CHANCE && now - latencyMs >= this.firstDelayAt
    );
  }

  scale(factor: number): void {
    this.tentativeMs = this.ms *= factor;
  }

  /** Forgets a queue that has gone. */
  calm(): void {
    this.recentMs = this.tentativeMs = this.ms;
    this.rise = undefined;
    this.delays = 0;
  }

  private countDelay(latencyMs: number, now: number): void {
    const allowedMs = Math.max(LEAST_SLACK_MS, Math.min(this.ms, 4 * this.jitterMs));
    if (this.answers > 1 && latencyMs > this.ms + allowedMs) {
      if (this.delays++ === 0) this.firstDelayAt = now;
      return;
    }
    // Only a run that has ended can be put down to chance. A long one was a pause or a queue.
    const delays = Math.min(this.delays, FEWEST_DELAYS);
    const weight = (delays + 1) / Math.min(this.answers, AVERAGED_ANSWERS);
    this.delayShare += (delays / (delays + 1) - this.delayShare) * weight;
    this.delays = 0;
  }

  private learn(latencyMs: number, now: number): void {
    const weight = Math.max(
      this.answers <= AVERAGED_ANSWERS ? 1 / this.answers : 0,
      Math.min((now - this.learnedAt) / FOLLOW_MS, 1 / FIRST_ANSWERS),
    );
    if (this.answers > 1 && this.delays === 0) {
      this.jitterMs += (Math.abs(latencyMs - this.ms) - this.jitterMs) * weight;
    }
    this.tentativeMs += (latencyMs - this.tentativeMs) * weight;
    this.learnedAt = now;
  }
}
