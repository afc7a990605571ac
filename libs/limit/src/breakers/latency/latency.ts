import type { BreakerSettings } from '../../config/breaker-schema.js';
import type { BreakerStats } from '../breaker.js';
import { Histogram } from './histogram.js';

type LatencySettings = Pick<BreakerSettings, 'latencyWindow' | 'latencyBuckets'>;

const SUCCESSES_KEPT = 400;

interface Bucket {
  readonly startsAt: number;
  readonly endsAt: number;
  readonly histogram: Histogram;
}

/** How long a breaker's attempts take, in milliseconds. */
export class Latency {
  readonly successes = new RecentDurations();
  /** Oldest first. A bucket is made by its first call, so an idle breaker holds none. */
  private buckets: Bucket[] = [];

  record(now: number, durationMs: number, settings: LatencySettings, isSuccess = true): void {
    let bucket = this.buckets.at(-1);
    if (!bucket || now >= bucket.endsAt) bucket = this.addBucket(now, settings);
    bucket.histogram.add(durationMs);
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
    const bucket = { startsAt, endsAt: startsAt + bucketMs, histogram: new Histogram() };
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
  private cached: { median?: number; p95?: number } = {};

  add(durationMs: number): void {
    this.ring[this.added++ % SUCCESSES_KEPT] = durationMs;
  }

  /** Empty until there is a duration. Sorts again only when a twentieth are new, the least that can make up a p95. */
  summary(): RecentDurations['cached'] {
    if (this.added < this.staleAt) return this.cached;
    const sorted = this.ring.slice(0, this.added).sort();
    const at = (share: number): number => sorted[Math.ceil(share * sorted.length) - 1];
    this.staleAt = this.added + Math.ceil(sorted.length / 20);
    return (this.cached = { median: at(0.5), p95: at(0.95) });
  }
}
