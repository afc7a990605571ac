import { ShuttingDownException } from '../exceptions.js';
import { onAbort } from './abort.js';
import type { Clock } from './clock.js';

/** Holds the waiting callers of one app, so that an abort or a shutdown can release each of them. */
export class Waits {
  /** How to reject each caller, and when its wait ends. A wait of unknown length counts as none. */
  private readonly waiting = new Map<() => void, number>();
  private longestMs = Infinity;

  constructor(private readonly clock: Clock) {}

  /** Waits until `resume` is called, which `enlist` arranges for later. `enlist` gives the way to withdraw. */
  hold(
    policy: string,
    signal: AbortSignal | undefined,
    enlist: (resume: () => void) => () => void,
    durationMs = 0,
  ): Promise<void> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      if (durationMs > this.longestMs) throw new ShuttingDownException(policy);

      const leave = (): void => {
        this.waiting.delete(evict);
        stopListening?.();
      };
      const evict = (): void => {
        leave();
        withdraw();
        reject(signal?.aborted ? signal.reason : new ShuttingDownException(policy));
      };
      const stopListening = signal && onAbort(signal, evict);
      const withdraw = enlist(() => {
        leave();
        resolve();
      });
      this.waiting.set(evict, this.clock.now() + durationMs);
    });
  }

  /** Rejects the callers, present and later, who have longer than this to wait. */
  allowUpTo(longestMs: number): void {
    this.longestMs = longestMs;
    const latest = this.clock.now() + longestMs;
    // Last first, since only the last place in a queue can be handed back.
    for (const [evict, endsAt] of [...this.waiting].reverse()) if (endsAt > latest) evict();
  }

  /** Rejects every caller, present and later. */
  close(): void {
    this.allowUpTo(-Infinity);
  }
}
