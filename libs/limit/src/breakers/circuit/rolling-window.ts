/** A few counters over the recent past, which forget one bucket at a time. */
export class RollingWindow {
  /** Each counter's sum over the window, as of the last `roll`. */
  readonly totals: number[];
  private readonly counts: number[];
  private readonly bucketMs: number;
  /** The current bucket's number since the epoch, and where its counters start in `counts`. */
  private bucket = 0;
  private offset = 0;

  constructor(
    counters: number,
    private readonly lengthMs: number,
    private readonly buckets: number,
  ) {
    this.totals = Array.from({ length: counters }, () => 0);
    this.counts = Array.from({ length: counters * buckets }, () => 0);
    this.bucketMs = lengthMs / buckets;
  }

  /** This window, or an empty one of the new shape if the settings have changed. */
  shaped(lengthMs: number, buckets: number): RollingWindow {
    const isSame = lengthMs === this.lengthMs && buckets === this.buckets;
    return isSame ? this : new RollingWindow(this.totals.length, lengthMs, buckets);
  }

  roll(now: number): this {
    const bucket = Math.floor(now / this.bucketMs);
    // A reading that is a little old counts as the present. One from before the whole window is of another clock.
    if (bucket > this.bucket || bucket < this.bucket - this.buckets) {
      this.forget(Math.min(bucket - this.bucket, this.buckets));
      this.bucket = bucket;
    }
    return this;
  }

  add(counter: number): void {
    this.counts[this.offset + counter]++;
    this.totals[counter]++;
  }

  /** Undoes the latest additions, of which the window must hold that many. */
  takeBack(counter: number, count: number): void {
    const { counts, totals } = this;
    totals[counter] -= count;
    for (
      let at = this.offset + counter;
      count > 0;
      at = (at + counts.length - totals.length) % counts.length
    ) {
      const taken = Math.min(count, counts[at]);
      counts[at] -= taken;
      count -= taken;
    }
  }

  clear(): void {
    this.forget(this.buckets);
  }

  private forget(buckets: number): void {
    const { counts, totals } = this;
    for (let step = 0; step < buckets; step++) {
      this.offset = (this.offset + totals.length) % counts.length;
      for (let counter = 0; counter < totals.length; counter++) {
        totals[counter] -= counts[this.offset + counter];
        counts[this.offset + counter] = 0;
      }
    }
  }
}
