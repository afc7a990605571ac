import { LoggableError } from '../../log.js';
import { isThenable, type MaybePromise } from '../../maybe-async.js';
import type { Clock } from '../../time/clock.js';

const PATIENCE_MS = 1000;
const MOST_RUNNING = 256;
const MOST_QUEUED = 10_000;

/** Calls the user's `lookup`, a bounded number at a time, and gives each call a second, its time in the queue included. */
export class LookupRunner {
  private running = 0;
  private readonly queued = new Set<() => void>();

  constructor(
    private readonly lookup: (key: string) => MaybePromise<unknown>,
    private readonly clock: Clock,
  ) {}

  /** A lookup that was given up as failed may still succeed later. */
  run(key: string, succeeded: (result: unknown) => void, failed: (error: unknown) => void): void {
    const { clock, queued } = this;
    if (queued.size >= MOST_QUEUED) return failed(new LoggableError('too many lookups are waiting'));
    const deadline = clock.now() + PATIENCE_MS;
    const timeLimit = clock.setTimeLimit(deadline, () => {
      queued.delete(start);
      fail(new LoggableError('it took over a second'));
    });
    const succeed = (result: unknown): void => {
      clock.clearTimer(timeLimit);
      succeeded(result);
    };
    const fail = (error: unknown): void => {
      if (!timeLimit.isCleared) failed(error);
      clock.clearTimer(timeLimit);
    };
    const start = (): void => {
      if (clock.now() >= deadline) return;
      try {
        const result = this.lookup(key);
        if (!isThenable(result)) return succeed(result);
        void Promise.resolve(result).then(succeed, fail).finally(this.countAsRunning());
      } catch (error) {
        fail(error);
      }
    };
    if (this.running < MOST_RUNNING) start();
    else queued.add(start);
  }

  /** Gives the way to stop counting. One that hangs stops by itself, or a few would keep all others from running. */
  private countAsRunning(): () => void {
    const { clock, queued } = this;
    const end = (): void => {
      if (timer.isCleared) return;
      clock.clearTimer(timer);
      this.running--;
      for (const start of queued) {
        if (this.running >= MOST_RUNNING) break;
        queued.delete(start);
        start();
      }
    };
    const timer = clock.setTimer(clock.now() + PATIENCE_MS, end);
    this.running++;
    return end;
  }
}
