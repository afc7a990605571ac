import { Clock } from '../../time/clock.js';
import type { Timer } from '../../time/timer-heap.js';
import { Wakeup } from '../../time/wakeup.js';

/** The manual promises that no call waits over eight timeouts. One is left for the way to the socket and back. */
export const TIMEOUTS_PER_CALL = 7;
const TICK_MS = 250;
/** A longer gap between two ticks means that the process did not run. */
const FROZEN_MS = 2 * TICK_MS;

/** What the sockets of one storage go by. */
export interface Timing {
  readonly clock: SocketClock;
  readonly timeoutMs: number;
  /** Whether an idle socket is tested now and then. */
  readonly heartbeat: boolean;
}

/** When a call that begins now is given up, however steadily Redis answers those before it. */
export const deadlineOf = ({ clock, timeoutMs }: Timing): number =>
  clock.now() + TIMEOUTS_PER_CALL * timeoutMs;

/** Redis is not to blame for a deadline that passed while the process did not run, so that one begins anew. */
export const afterThaw = (deadline: number, timing: Timing): number =>
  deadline <= timing.clock.thawedAt() ? deadlineOf(timing) : deadline;

/** Real time, whatever the app's clock. It notices a frozen process, as on Lambda, whose sockets may have died unseen. */
export class SocketClock extends Clock {
  private readonly stopping = new AbortController();
  /** Aborts once the storage has closed. */
  readonly stopped: AbortSignal = this.stopping.signal;
  private readonly ticker = new Wakeup(this, () => this.tick());
  private awakeAt = this.now();
  private lastThaw = -Infinity;

  constructor() {
    super();
    this.tick();
  }

  /** When the latest freeze ended, which may be only now. */
  thawedAt(now = this.now()): number {
    if (now - this.awakeAt > FROZEN_MS) this.awakeAt = this.lastThaw = now;
    return this.lastThaw;
  }

  stop(): void {
    this.stopping.abort();
    this.ticker.stop();
    this.release();
  }

  private tick(): void {
    this.thawedAt();
    this.awakeAt = this.now();
    this.ticker.within(TICK_MS);
  }
}

/** Calls that wait for a socket to be opened or tested. Time in which the process was frozen does not count. */
export class Hold {
  private release!: () => void;
  readonly over = new Promise<void>((resolve) => (this.release = resolve));
  private timer: Timer;

  constructor(
    private readonly clock: SocketClock,
    waitMs: number,
    giveUp: () => void,
  ) {
    const thawedAt = clock.thawedAt();
    this.timer = clock.setTimeLimit(clock.now() + waitMs, () => {
      if (clock.thawedAt() === thawedAt) giveUp();
      else this.timer = clock.setTimeLimit(clock.now() + waitMs, giveUp);
    });
  }

  end(): void {
    this.clock.clearTimer(this.timer);
    this.release();
  }
}
