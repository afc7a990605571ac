import { setImmediate } from 'node:timers';
import type { Clock } from '../../time/clock.js';
import type { FreezeDetector } from './freeze-detector.js';

/** What the sockets of one storage go by. */
export interface Timing {
  /** Real time, whatever the app's clock. */
  readonly clock: Clock;
  readonly timeoutMs: number;
  /** Whether an idle socket is tested now and then. */
  readonly heartbeat: boolean;
  readonly freezes: FreezeDetector;
}

/** The manual promises that no call waits over eight timeouts. One is left for the way to the socket and back. */
const TIMEOUTS_PER_CALL = 7;

/** When a call that begins now is given up, however steadily Redis answers those before it. */
export function deadlineOf(
  { clock, timeoutMs }: Pick<Timing, 'clock' | 'timeoutMs'>,
  now = clock.now(),
): number {
  return now + TIMEOUTS_PER_CALL * timeoutMs;
}

/**
 * A timer for judging a server, and the function that cancels it. Node reads sockets between timers and immediates,
 * so an answer that waited out a stall of the event loop is heard first.
 */
export function judgeAt(clock: Clock, dueAt: number, judge: () => void): () => void {
  let isCancelled = false;
  const timer = clock.setTimer(dueAt, () => setImmediate(() => isCancelled || judge()));
  return () => {
    isCancelled = true;
    clock.clearTimer(timer);
  };
}

/** Calls that wait for a socket to be opened or tested. Time in which the process was frozen does not count. */
export class Hold {
  private release!: () => void;
  readonly over = new Promise<void>((resolve) => (this.release = resolve));
  private cancel: () => void;

  constructor({ clock, freezes }: Timing, waitMs: number, giveUp: () => void) {
    const freezesBefore = freezes.count();
    this.cancel = judgeAt(clock, clock.now() + waitMs, () => {
      if (freezes.count() === freezesBefore) giveUp();
      else this.cancel = judgeAt(clock, clock.now() + waitMs, giveUp);
    });
  }

  end(): void {
    this.cancel();
    this.release();
  }
}
