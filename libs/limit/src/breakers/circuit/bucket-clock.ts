import type { BreakerSettings } from '../../config/breaker-schema.js';
import type { Clock } from '../../time/clock.js';

/** Keeps a reading of the clock until the rolling window's bucket ends. A reading costs a fifth of an untimed call. */
export class BucketClock {
  private reading: number | undefined = undefined;

  constructor(
    private readonly breaker: { readonly settings: BreakerSettings },
    private readonly clock: Clock,
  ) {}

  /** Some time within the present bucket. */
  roughly(): number {
    return this.reading ?? this.keepReading();
  }

  /** Also renews a kept reading, since no timer ends one while calls keep the event loop from turning. */
  exactly(): number {
    const now = this.clock.now();
    if (this.reading !== undefined) this.reading = now;
    return now;
  }

  private keepReading(): number {
    const { window, buckets } = this.breaker.settings;
    const [now, bucketMs] = [this.clock.now(), window / buckets];
    this.clock.setTimer((Math.floor(now / bucketMs) + 1) * bucketMs, () => (this.reading = undefined));
    return (this.reading = now);
  }
}
