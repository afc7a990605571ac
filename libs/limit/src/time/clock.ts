import { AsyncResource } from 'node:async_hooks';
import { performance } from 'node:perf_hooks';
import { type Timer, TimerHeap } from './timer-heap.js';

const { timeOrigin } = performance;
/** Node's timers overflow beyond this, about 24.8 days. */
const LONGEST_DELAY_MS = 2 ** 31 - 1;
/** An alarm that rings this late tells of a stall. Time limits are then put off by as much again, up to the second figure. */
const [STALL_MS, LONGEST_GRACE_MS] = [10, 50];

/** Fake timers mark the `Date` that they install with their clock. */
const isFaked = (): boolean => 'clock' in Date;

/** The one Node timer behind a clock, and the functions (real or fake) that it belongs to. */
interface Alarm {
  readonly at: number;
  readonly handle: NodeJS.Timeout;
  readonly set: typeof setTimeout;
  readonly clear: typeof clearTimeout;
}

/** The library's only source of time and timers. It is monotonic, and follows Jest's and Vitest's fake timers. */
export class Clock {
  /** @internal */
  protected readonly timers = new TimerHeap();
  // The alarm outlives the request that sets it, and must not hold that request's async context.
  readonly #scope = new AsyncResource('LimitClock');
  #alarm?: Alarm;

  /** Milliseconds since the epoch, with a fraction. */
  now(): number {
    return isFaked() ? Date.now() : timeOrigin + performance.now();
  }

  /** @internal What a calendar goes by. Unlike `now`, it counts a machine's sleep and follows a clock that is set. */
  wallNow(): number {
    return this.now === Clock.prototype.now ? Date.now() : this.now();
  }

  /** @internal Calls back at `dueAt`, in no caller's async context. Any number of timers share one of Node's. */
  setTimer(dueAt: number, callback: () => void, keepAlive = false): Timer {
    const timer = this.timers.add(dueAt, callback, keepAlive);
    this.arm();
    return timer;
  }

  /** @internal A timer for giving up on an answer. One that arrived while the event loop stalled is read first. */
  setTimeLimit(dueAt: number, callback: () => void): Timer {
    const timer = this.setTimer(dueAt, callback, true);
    timer.isTimeLimit = true;
    return timer;
  }

  /** @internal Settles as the promise does, or with nothing at `dueAt`. */
  awaitUntil<T>(dueAt: number, promise: Promise<T>): Promise<T | void> {
    return new Promise((resolve, reject) => {
      const timer = this.setTimeLimit(dueAt, resolve);
      void promise.then(resolve, reject).finally(() => this.clearTimer(timer));
    });
  }

  /** @internal The alarm stays set: waking once for nothing is cheaper than setting it anew for every call. */
  clearTimer(timer: Timer | undefined): void {
    if (!timer || timer.isCleared) return;
    timer.isCleared = true;
    this.timers.remove(timer);
    if (this.timers.keptAlive === 0) this.#alarm?.handle.unref();
  }

  /** @internal Lets the process end. Timers that are left still fire if it lives on. */
  release(): void {
    this.timers.releaseAll();
    this.#disarm();
    this.arm();
  }

  /** @internal Makes sure that the alarm rings no later than the first timer is due. */
  protected arm(): void {
    const { first } = this.timers;
    if (!first) return;
    let alarm = this.#alarm;
    // A fake alarm is never trusted, as a test may have cleared all timers.
    if (!alarm || first.dueAt < alarm.at || alarm.set !== setTimeout || isFaked()) {
      this.#disarm();
      const delay = Math.min(Math.max(Math.ceil(first.dueAt - this.now()), 0), LONGEST_DELAY_MS);
      const handle = this.#scope.runInAsyncScope(() => setTimeout(() => this.#ring(), delay).unref());
      alarm = this.#alarm = { at: first.dueAt, handle, set: setTimeout, clear: clearTimeout };
    }
    if (this.timers.keptAlive > 0) alarm.handle.ref();
    else alarm.handle.unref();
  }

  #disarm(): void {
    const { clear, handle } = this.#alarm ?? {};
    clear?.(handle);
    this.#alarm = undefined;
  }

  #ring(): void {
    this.#alarm = undefined;
    const now = this.now();
    const limits: Timer[] = [];
    try {
      for (let timer = this.timers.first; timer && timer.dueAt <= now; timer = this.timers.first) {
        this.timers.remove(timer);
        if (timer.isTimeLimit && !isFaked()) limits.push(timer);
        else timer.callback();
      }
    } finally {
      if (limits.length > 0) fireAfterInput(limits, now - limits[0].dueAt);
      this.arm();
    }
  }
}

/** Node runs timers before it reads sockets. After a stall, an answer may take some turns to decrypt and unpack, too. */
function fireAfterInput(timers: Timer[], lateMs: number): void {
  const fire = (): void => {
    for (const timer of timers) setImmediate(() => timer.isCleared || timer.callback());
  };
  if (lateMs < STALL_MS) fire();
  else setTimeout(fire, Math.min(lateMs, LONGEST_GRACE_MS));
}
