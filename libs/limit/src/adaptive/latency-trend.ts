const FEWEST_SAMPLES = 8;
/** How many standard errors the slope must be above 0. It is high, as the test is repeated at each answer. */
const SIGNIFICANCE = 4;
/** Behind a queue, twice the concurrency means twice the latency: an elasticity of 1. */
const LEAST_ELASTICITY = 0.4;
/** Each call in a queue delays those behind it by one gap between answers. A much steeper slope is chance. */
const MOST_GAPS = 2;

/**
 * A regression of latency on the concurrency that each call met when it began. It tells a queue, where later calls
 * wait behind earlier ones, from a dependency that has become slower for all, and it holds no call back to do so.
 */
export class LatencyTrend {
  samples = 0;
  meanMs = 0;
  private meanConcurrency = 0;
  // Sums of products of deviations, by Welford's method.
  private concurrencySquares = 0;
  private latencySquares = 0;
  private products = 0;

  add(concurrency: number, latencyMs: number): void {
    const concurrencyStep = concurrency - this.meanConcurrency;
    const latencyStep = latencyMs - this.meanMs;
    this.samples++;
    this.meanConcurrency += concurrencyStep / this.samples;
    this.meanMs += latencyStep / this.samples;
    this.concurrencySquares += concurrencyStep * (concurrency - this.meanConcurrency);
    this.latencySquares += latencyStep * (latencyMs - this.meanMs);
    this.products += concurrencyStep * (latencyMs - this.meanMs);
  }

  /** `lengthMs` is the time over which the samples came. */
  showsQueue(lengthMs: number): boolean {
    if (this.samples < FEWEST_SAMPLES || this.products <= 0) return false;
    const slope = this.products / this.concurrencySquares;
    const explained = slope * this.products;
    const noise = (this.latencySquares - explained) / (this.samples - 2);
    return (
      explained > SIGNIFICANCE ** 2 * noise &&
      slope * this.meanConcurrency > LEAST_ELASTICITY * this.meanMs &&
      slope * this.samples < MOST_GAPS * lengthMs
    );
  }
}
