import type { Clock } from './clock.js';
import type { Timer } from './timer-heap.js';

/** A job that any number of callers can ask for. It runs once, at the earliest time that was asked. */
export class Wakeup {
  private timer?: Timer;
  private isStopped = false;

  constructor(
    private readonly clock: Clock,
    /** It may ask for its own next run. */
    private readonly job: () => void,
    /** Whether the process stays alive for it. */
    private readonly keepAlive = false,
  ) {}

  get isSet(): boolean {
    return this.timer !== undefined;
  }

  /** Runs the job at `dueAt`, unless it is due by then already. */
  by(dueAt: number): void {
    if (this.isStopped || (this.timer && this.timer.dueAt <= dueAt)) return;
    this.cancel();
    this.timer = this.clock.setTimer(dueAt, this.wake, this.keepAlive);
  }

  within(delayMs: number): void {
    this.by(this.clock.now() + delayMs);
  }

  cancel(): void {
    this.clock.clearTimer(this.timer);
    this.timer = undefined;
  }

  /** Cancels it, and ignores all who ask from now on. */
  stop(): void {
    this.isStopped = true;
    this.cancel();
  }

  private readonly wake = (): void => {
    this.timer = undefined;
    this.job();
  };
}
