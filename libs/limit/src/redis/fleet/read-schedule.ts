import type { Clock } from '../../time/clock.js';
import { Wakeup } from '../../time/wakeup.js';

/** Under a second, so that a change arrives within one even when its hint is lost. */
export const POLL_MS = 900;
/** Hints are followed at once, until they come faster than this for longer than the burst allows. */
const [HINT_SPACING_MS, HINT_BURST] = [50, 10];

/** Decides when the shared state is read. One read runs at a time, so replies are taken in their order. */
export class ReadSchedule {
  private running?: Promise<boolean>;
  private next?: Promise<boolean>;
  private readonly wakeup: Wakeup;
  private startedAt = -Infinity;
  /** When the hints followed so far would have been followed, had they been spaced out. */
  private hintsSpentUntil = 0;
  private isHinted = false;

  constructor(
    private readonly clock: Clock,
    /** Never rejects. Gives whether it succeeded. */
    private readonly read: () => Promise<boolean>,
    /** Whether to go on reading while nothing happens. */
    readonly polls: boolean,
  ) {
    this.wakeup = new Wakeup(clock, () => void this.now());
  }

  /** Gives the result of a read that starts no earlier than now. */
  now(): Promise<boolean> {
    if (!this.running) return (this.running = this.run());
    return (this.next ??= this.running.then(() => {
      this.next = undefined;
      return this.running ?? this.now();
    }));
  }

  /** For a hint that something was written. */
  soon(): void {
    if (this.isHinted || this.next) return;
    const now = this.clock.now();
    const dueAt = this.hintsSpentUntil - HINT_BURST * HINT_SPACING_MS;
    this.hintsSpentUntil = Math.max(this.hintsSpentUntil, now) + HINT_SPACING_MS;
    if (dueAt <= now) return void this.now();
    this.isHinted = true;
    this.wakeup.by(dueAt);
  }

  /** Takes the place of polling, for a replica that is in use. */
  ifStale(): void {
    if (!this.polls && this.clock.now() >= this.startedAt + POLL_MS) void this.now();
  }

  stop(): void {
    this.wakeup.stop();
  }

  private async run(): Promise<boolean> {
    this.wakeup.cancel();
    this.isHinted = false;
    this.startedAt = this.clock.now();
    const succeeded = await this.read();
    this.running = undefined;
    if (this.polls || !succeeded) this.wakeup.by(this.startedAt + POLL_MS);
    return succeeded;
  }
}
