import type { BreakerSettings } from '../../config/breaker-schema.js';
import type { BreakerStats } from '../breaker.js';
import { Histogram } from './histogram.js';

type LatencySettings = Pick<BreakerSettings, 'latencyWindow' | 'latencyBuckets'>;

/** A bucket's first 20,000 calls are all timed, one in two of the next 20,000, then one in three, and so on. */
const CALLS_PER_STEP = 20_000;
/** Only a timed call shows that a flood is over, so this is also about how many go untimed after one. */
const LARGEST_WEIGHT = 32;
const SUCCESSES_KEPT = 400;

interface Bucket {
  readonly startsAt: number;
  readonly endsAt: number;
  readonly histogram: Histogram;
  calls: number;
}

/** How long a breaker's attempts take, in milliseconds. */
export class Latency {
  readonly successes = new RecentDurations();
  /** Oldest first. A bucket is made by its first call, so an idle breaker holds none. */
  private buckets: Bucket[] = [];
  private weight = 1;
  private untilSample = 0;

  /** For an attempt that need not read the clock otherwise: 0 if it can go untimed, or else its `weight`. */
  sample(): number {
    if (--this.untilSample > 0) return 0;
    // The gaps average `weight`. They are random, so that no rhythm in the calls is favoured.
    this.untilSample = Math.ceil(Math.random() * (2 * this.weight - 1));
    return this.weight;
  }

  /** `weight` is the number of attempts that this one stands for. */
  record(now: number, durationMs: number, settings: LatencySettings, isSuccess = true, weight = 1): void {
    let bucket = this.buckets.at(-1);
    if (!bucket || now >= bucket.endsAt) bucket = this.addBucket(now, settings);
    bucket.histogram.add(durationMs, weight);
    bucket.calls += weight;
    this.weight = Math.min(Math.ceil(bucket.calls / CALLS_PER_STEP), LARGEST_WEIGHT);
    if (isSuccess) this.successes.add(durationMs);
  }

  /** Of all attempts within `latencyWindow`. */
  percentiles(now: number, settings: LatencySettings): BreakerStats['latency'] {
    this.dropOldBuckets(now, settings);
    const histograms = this.buckets.map(({ histogram }) => histogram);
    const [p50, p95, p99] = Histogram.percentiles(histograms, [0.5, 0.95, 0.99]);
    return { p50, p95, p99 };
  }

  private addBucket(now: number, settings: LatencySettings): Bucket {
    const bucketMs = settings.latencyWindow / settings.latencyBuckets;
    const startsAt = Math.floor(now / bucketMs) * bucketMs;
    const bucket = { startsAt, endsAt: startsAt + bucketMs, histogram: new Histogram(), calls: 0 };
    this.dropOldBuckets(now, settings);
    this.buckets.push(bucket);
    return bucket;
  }

  private dropOldBuckets(now: number, { latencyWindow }: LatencySettings): void {
    this.buckets = this.buckets.filter(({ startsAt }) => now < startsAt + latencyWindow);
  }
}

/** The latest durations, however old: a quiet minute, or one of timeouts, must not erase what is usual. */
class RecentDurations {
  private readonly ring = new Float32Array(SUCCESSES_KEPT);
  private added = 0;
  private staleAt = 1;
  private cached?: { median: number; p95: number };

  /** `undefined` until there is a duration. */
  get median(): number | undefined {
    return this.summary()?.median;
  }

  /** `undefined` until there is a duration. */
  get p95(): number | undefined {
    return this.summary()?.p95;
  }

  add(durationMs: number): void {
    this.ring[this.added++ % SUCCESSES_KEPT] = durationMs;
  }

  /** Sorts again only when a twentieth of the durations are new, the least that can make up a p95. */
  private summary(): RecentDurations['cached'] {
    if (this.added < this.staleAt) return this.cached;
    const sorted = this.ring.slice(0, this.added).sort();
    const at = (share: number): number => sorted[Math.ceil(share * sorted.length) - 1];
    this.staleAt = this.added + Math.ceil(sorted.length / 20);
    return (this.cached = { median: at(0.5), p95: at(0.95) });
  }
}
