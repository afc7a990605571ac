import type { BreakerSettings } from '../../config/breaker-schema.js';

/** A few counters over the recent past, which forget one bucket at a time. */
export class RollingWindow {
  /** Each counter's sum over the window, as of the last `roll`. */
  readonly totals: number[];
  /** The counters of each bucket in turn, from the newest. */
  private counts: number[] = [];
  private bucketMs = 0;
  private lengthMs = 0;
  /** The newest bucket's number since the epoch. */
  private newest = 0;

  constructor(counters: number) {
    this.totals = Array.from({ length: counters }, () => 0);
  }

  /** Moves on to the present. Settings of another shape empty it. */
  roll(now: number, { window, buckets }: Pick<BreakerSettings, 'window' | 'buckets'>): this {
    if (window !== this.lengthMs || buckets * this.totals.length !== this.counts.length) {
      this.lengthMs = window;
      this.bucketMs = window / buckets;
      this.counts = Array.from({ length: buckets * this.totals.length }, () => 0);
      this.totals.fill(0);
      this.newest = 0;
    }
    const bucket = Math.floor(now / this.bucketMs);
    if (bucket > this.newest) this.forget(Math.min(bucket - this.newest, buckets));
    // A reading that is a little old counts as the present. One from before the whole window is of another clock.
    if (bucket > this.newest || bucket < this.newest - buckets) this.newest = bucket;
    return this;
  }

  add(counter: number): void {
    this.counts[counter]++;
    this.totals[counter]++;
  }

  /** Undoes the latest additions, of which the window must hold that many. */
  takeBack(counter: number, count: number): void {
    const { counts, totals } = this;
    totals[counter] -= count;
    for (let at = counter; count > 0; at += totals.length) {
      const taken = Math.min(count, counts[at]);
      counts[at] -= taken;
      count -= taken;
    }
  }

  clear(): void {
    this.counts.fill(0);
    this.totals.fill(0);
  }

  private forget(buckets: number): void {
    const { counts, totals } = this;
    const shift = buckets * totals.length;
    for (let at = counts.length - 1; at >= 0; at--) {
      if (at + shift >= counts.length) totals[at % totals.length] -= counts[at];
      counts[at] = at < shift ? 0 : counts[at - shift];
    }
  }
}
