import { oneAtATime } from '../../time/one-at-a-time.js';
import { Wakeup } from '../../time/wakeup.js';
import type { Connection } from '../connection/connection.js';

/** Under a second, so that a change arrives within one even when its hint is lost. */
export const POLL_MS = 900;
/** Hints are followed at once, until they come faster than this for longer than the burst allows. */
const [HINT_SPACING_MS, HINT_BURST] = [50, 10];

/** Decides when the shared state is read. One read runs at a time, so replies are taken in their order. */
export class ReadSchedule {
  private readonly wakeup: Wakeup;
  private startedAt = -Infinity;
  /** When the hints followed so far would have been followed, had they been spaced out. */
  private hintsSpentUntil = 0;
  private isHinted = false;

  constructor(
    private readonly connection: Connection,
    /** Never rejects. Gives whether it succeeded. */
    private readonly read: () => Promise<boolean>,
  ) {
    this.wakeup = new Wakeup(connection.clock, this.now);
    connection.used$.subscribe(() => this.ifStale());
  }

  /** Gives the result of a read that starts no earlier than now. */
  readonly now = oneAtATime(async () => {
    this.wakeup.cancel();
    this.isHinted = false;
    this.startedAt = this.connection.clock.now();
    const succeeded = await this.read();
    if (this.connection.heartbeat || !succeeded) this.wakeup.by(this.startedAt + POLL_MS);
    return succeeded;
  });

  /** For a hint that something was written. */
  soon(): void {
    if (this.isHinted) return;
    this.isHinted = true;
    const now = this.connection.clock.now();
    const dueAt = this.hintsSpentUntil - HINT_BURST * HINT_SPACING_MS;
    this.hintsSpentUntil = Math.max(this.hintsSpentUntil, now) + HINT_SPACING_MS;
    if (dueAt <= now) void this.now();
    else this.wakeup.by(dueAt);
  }

  /** Takes the place of polling, for a replica with no heartbeat that is in use. */
  ifStale(): void {
    const { heartbeat, clock } = this.connection;
    if (!heartbeat && clock.now() >= this.startedAt + POLL_MS) void this.now();
  }

  stop(): void {
    this.wakeup.stop();
  }
}
