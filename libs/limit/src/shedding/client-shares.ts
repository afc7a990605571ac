import { randomInt } from 'node:crypto';
import { TUNING } from '../adaptive/tuning.js';

/** Clients are counted by a hash, so memory is fixed. One in so many is taken for a given heavy client. */
const COUNTERS = 16_384;
const FNV_PRIME = 0x01000193;
/** The two factors of MurmurHash3's finalizer. */
const MIXERS = [0x85ebca6b, 0xc2b2ae35];

/** Weights run from 0, for the lightest clients, to one below this. */
export const WEIGHTS = 12;

/** Each client's share of the requests that have lately had to wait. */
export class ClientShares {
  private counts: Float32Array | undefined = undefined;
  private total = 0;
  private halvedAt = -Infinity;

  /** The seed is secret, so that nobody can choose whose counter to share. */
  constructor(private readonly seed = randomInt(2 ** 31)) {}

  /** Counts a request, and gives its client's weight. Each step down is half the share. */
  count(client: string, now: number): number {
    const counts = (this.counts ??= new Float32Array(COUNTERS));
    const halvings = (now - this.halvedAt) / TUNING.clientHalfLifeMs;
    if (halvings >= 1) {
      const kept = 0.5 ** halvings;
      for (let i = 0; i < COUNTERS; i++) counts[i] *= kept;
      this.total *= kept;
      this.halvedAt = now;
    }
    const share = ++counts[this.counterOf(client)] / ++this.total;
    return Math.max(0, WEIGHTS - 1 - Math.floor(Math.max(0, -Math.log2(share))));
  }

  private counterOf(client: string): number {
    let hash = this.seed;
    for (let i = 0; i < client.length; i++) hash = Math.imul(hash ^ client.charCodeAt(i), FNV_PRIME);
    // FNV leaves keys that differ only at their end, as neighbours' addresses do, close together.
    for (const factor of MIXERS) hash = Math.imul(hash ^ (hash >>> 16), factor);
    return (hash >>> 16) % COUNTERS;
  }
}
