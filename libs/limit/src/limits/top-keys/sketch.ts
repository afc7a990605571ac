import { ownCopy } from '../../storage/stored-key.js';

/** So many keys are taken in at first sight. Each further batch of as many halves a newcomer's chance. */
export const BATCH = 1024;
export const MOST_KEYS = 16 * BATCH;
/** Looking a key up among many costs a third of a decision, so past one batch or this many calls, calls are sampled. */
export const EXACT_CALLS = 100_000;
/** The stride between samples grows with the calls, which keeps the standard error under a third of 1% of them. */
const CALLS_PER_STRIDE = 20_000;
const LONGEST_STRIDE = 32;

/**
 * Finds the heavy hitters among any number of keys by "sample and hold": each call gives an unknown key a chance to be
 * taken in, and from then on all its calls are counted. Nothing is evicted, so a flood of new keys causes few copies.
 *
 * After n calls that chance is still `BATCH / n` or more, so the odds that a key goes unseen for 0.5% of n are below 1%.
 */
export class Sketch {
  private counters = new Map<string, { count: number }>();
  private calls = 0;
  private nextSample = 0;
  private chance = 1;

  constructor(private readonly random: () => number = Math.random) {}

  add(key: string): void {
    if (++this.calls >= this.nextSample) this.sample(key);
  }

  forEach(visit: (key: string, count: number) => void): void {
    this.counters.forEach(({ count }, key) => visit(key, count));
  }

  /** Keeps one batch of keys, the heaviest. No key that goes has more than `1 / BATCH` of the calls. */
  shrink(): void {
    if (this.counters.size <= BATCH) return;
    this.counters = new Map([...this.counters].sort(([, a], [, b]) => b.count - a.count).slice(0, BATCH));
  }

  private sample(key: string): void {
    const { calls } = this;
    if (calls <= EXACT_CALLS && this.counters.size <= BATCH) return this.count(key, 1);
    const stride = Math.min(Math.ceil(calls / CALLS_PER_STRIDE), LONGEST_STRIDE);
    // At a fixed distance, the samples could fall in step with clients that take turns.
    this.nextSample = calls + 1 + Math.floor(this.random() * (2 * stride - 1));
    this.count(key, stride);
  }

  private count(key: string, weight: number): void {
    const counter = this.counters.get(key);
    if (counter) counter.count += weight;
    else if (this.random() < this.chance * weight) this.hold(key, weight);
  }

  private hold(key: string, count: number): void {
    const { size } = this.counters.set(ownCopy(key), { count });
    if (size % BATCH === 0) this.chance = size < MOST_KEYS ? this.chance / 2 : 0;
  }
}
