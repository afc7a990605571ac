import { LoggableError } from '../../log.js';
import { isThenable, type MaybePromise } from '../../maybe-async.js';
import type { Clock } from '../../time/clock.js';

const PATIENCE_MS = 1000;
const MOST_RUNNING = 256;
const MOST_QUEUED = 10_000;

/** Hears how one lookup went. A lookup that was given up may still succeed later. */
export interface LookupListener {
  succeeded(result: unknown): void;
  failed(error: unknown): void;
}

/** Calls the user's `lookup`, a bounded number at a time, and gives each call a second, its time in the queue included. */
export class LookupRunner {
  private running = 0;
  private readonly queued = new Set<() => void>();

  constructor(
    private readonly lookup: (key: string) => MaybePromise<unknown>,
    private readonly clock: Clock,
  ) {}

  run(key: string, listener: LookupListener): void {
    const { clock, queued } = this;
    if (queued.size >= MOST_QUEUED) return listener.failed(new LoggableError('too many lookups are waiting'));
    let isGivenUp = false;
    const deadline = clock.now() + PATIENCE_MS;
    const timer = clock.setTimeLimit(deadline, () => {
      isGivenUp = true;
      queued.delete(start);
      listener.failed(new LoggableError('it took over a second'));
    });
    const start = (): void => {
      if (clock.now() >= deadline) return;
      this.call(key, {
        succeeded: (result) => (clock.clearTimer(timer), listener.succeeded(result)),
        failed: (error) => (clock.clearTimer(timer), isGivenUp ? undefined : listener.failed(error)),
      });
    };
    if (this.running < MOST_RUNNING) start();
    else queued.add(start);
  }

  private call(key: string, listener: LookupListener): void {
    let result: MaybePromise<unknown>;
    try {
      result = this.lookup(key);
    } catch (error) {
      return listener.failed(error);
    }
    if (!isThenable(result)) return listener.succeeded(result);
    void Promise.resolve(result)
      .then(
        (found) => listener.succeeded(found),
        (error) => listener.failed(error),
      )
      .finally(this.countAsRunning());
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
