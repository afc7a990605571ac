import type { Clock } from '../../time/clock.js';
import type { Timer } from '../../time/timer-heap.js';

const TICK_MS = 250;
/** A longer gap between two ticks means that the process did not run. */
const FROZEN_MS = 2 * TICK_MS;

/** Notices that the process was frozen, as on Lambda. Its sockets may have died meanwhile, with no sign of it. */
export class FreezeDetector {
  private freezes = 0;
  private awakeAt = 0;
  private thawedAt = -Infinity;
  private timer?: Timer;

  constructor(private readonly clock: Clock) {
    this.awakeAt = clock.now();
    this.tick();
  }

  /** How many freezes there have been, including one that has only just ended. */
  count(now = this.clock.now()): number {
    if (now - this.awakeAt > FROZEN_MS) {
      this.freezes++;
      this.awakeAt = this.thawedAt = now;
    }
    return this.freezes;
  }

  /** Whether a freeze has ended since that time. */
  hasThawedSince(time: number, now: number): boolean {
    this.count(now);
    return time <= this.thawedAt;
  }

  stop(): void {
    this.clock.clearTimer(this.timer);
  }

  private readonly tick = (): void => {
    const now = this.clock.now();
    this.count(now);
    this.awakeAt = now;
    this.timer = this.clock.setTimer(now + TICK_MS, this.tick);
  };
}
