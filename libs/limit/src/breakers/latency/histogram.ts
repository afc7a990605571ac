/** Each bin is 1.9% wider than the one before, so its middle is within 0.95% of all that it holds. */
const BINS_PER_E = 1 / Math.log(1.019);
/** The first bin holds all that is shorter. */
const SHORTEST_MS = 0.001;
/** Added on each side of a new extreme, so that the array is seldom copied. */
const SPARE_BINS = 16;
const LARGEST_COUNT = 0xffff;
const NO_COUNTS = new Uint16Array(0);

/** Counts durations in two bytes a bin, from the shortest seen to the longest: 2.4 kB for a microsecond to an hour. */
export class Histogram {
  private counts = NO_COUNTS;
  private firstBin = 0;
  /** How many calls one count stands for. It doubles whenever a count would overflow. */
  private scale = 1;
  private shortestMs = Infinity;
  private longestMs = 0;

  /** The durations that these shares of all the histograms' calls did not exceed, or 0 if there were none. */
  static percentiles(histograms: readonly Histogram[], shares: readonly number[]): number[] {
    if (histograms.length === 0) return shares.map(() => 0);
    const calls = new Float64Array(Math.max(...histograms.map((each) => each.firstBin + each.counts.length)));
    for (const { counts, firstBin, scale } of histograms) {
      for (let index = 0; index < counts.length; index++) calls[firstBin + index] += counts[index] * scale;
    }
    for (let bin = 1; bin < calls.length; bin++) calls[bin] += calls[bin - 1];

    const shortestMs = Math.min(...histograms.map((each) => each.shortestMs));
    const longestMs = Math.max(...histograms.map((each) => each.longestMs));
    return shares.map((share) => {
      const bin = calls.findIndex((upToHere) => upToHere >= share * calls[calls.length - 1]);
      return Math.min(Math.max(SHORTEST_MS * Math.exp((bin + 0.5) / BINS_PER_E), shortestMs), longestMs);
    });
  }

  add(durationMs: number): void {
    const ms = Math.max(durationMs, SHORTEST_MS);
    if (ms < this.shortestMs) this.shortestMs = ms;
    if (ms > this.longestMs) this.longestMs = ms;
    // Rounding at random keeps a fraction of a count right on average.
    if (this.scale > 1 && Math.random() * this.scale >= 1) return;
    const bin = Math.floor(Math.log(ms / SHORTEST_MS) * BINS_PER_E);
    if (bin < this.firstBin || bin >= this.firstBin + this.counts.length) this.widenTo(bin);
    const index = bin - this.firstBin;
    if (this.counts[index] === LARGEST_COUNT) this.halve();
    this.counts[index]++;
  }

  private widenTo(bin: number): void {
    const { counts } = this;
    const oldFirst = counts.length > 0 ? this.firstBin : bin;
    this.firstBin = Math.max(Math.min(oldFirst, bin - SPARE_BINS), 0);
    this.counts = new Uint16Array(Math.max(oldFirst + counts.length, bin + SPARE_BINS) - this.firstBin);
    this.counts.set(counts, oldFirst - this.firstBin);
  }

  /** An odd call is carried to the next bin, so that a thin tail is halved and not erased. */
  private halve(): void {
    const { counts } = this;
    for (let index = 0, carried = 0; index < counts.length; index++) {
      const count = counts[index] + carried;
      counts[index] = count >> 1;
      carried = count & 1;
    }
    this.scale *= 2;
  }
}
