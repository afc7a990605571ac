import type { Sample } from './sample-window.js';

/** How far a sample's latency may be from the mean of the others. */
const TOLERANCE = 0.12;
/** One probe or two can be spoiled by replicas that sit them out. */
const TELLING_PROBES = 3;

/** A run of samples with much the same latency. */
export class Plateau {
  ms = 0;
  private samples = 0;
  private probes = 0;
  private leastConcurrency = Infinity;
  private mostConcurrency = 0;

  /** Whether the latency has stayed at half the concurrency and through the fleet's probes, as no queue's would. */
  get rulesOutQueue(): boolean {
    return this.probes >= TELLING_PROBES && this.leastConcurrency <= 0.55 * this.mostConcurrency;
  }

  fits({ answerMs }: Sample): boolean {
    return Math.abs(answerMs - this.ms) <= TOLERANCE * this.ms;
  }

  add({ answerMs, concurrency }: Sample, isProbe: boolean): void {
    if (isProbe && this.samples > 0) this.probes++;
    this.ms += (answerMs - this.ms) / ++this.samples;
    this.leastConcurrency = Math.min(this.leastConcurrency, concurrency);
    this.mostConcurrency = Math.max(this.mostConcurrency, concurrency);
  }
}
