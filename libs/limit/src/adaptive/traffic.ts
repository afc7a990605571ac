import { TUNING } from './tuning.js';

/** The rate at which calls begin, now and in calm. */
export class Traffic {
  private lastAt: number | undefined = undefined;
  private recentGapMs = 0;
  private calmCalls = 0;
  private calmMs = 0;

  get hasSurged(): boolean {
    return this.recentGapMs * TUNING.surgeFactor * this.calmCalls < this.calmMs;
  }

  get isYoung(): boolean {
    return this.calmMs < TUNING.youngMs;
  }

  count(now: number): void {
    const gapMs = Math.min(now - (this.lastAt ?? now), TUNING.calmMs);
    const kept = 1 - gapMs / TUNING.calmMs;
    this.lastAt = now;
    this.calmCalls = this.calmCalls * kept + 1;
    this.calmMs = this.calmMs * kept + gapMs;
    const calls = Math.max(TUNING.surgeCalls, (TUNING.surgeMs * this.calmCalls) / (this.calmMs || Infinity));
    this.recentGapMs += (gapMs - this.recentGapMs) / Math.min(this.calmCalls, calls);
  }
}
