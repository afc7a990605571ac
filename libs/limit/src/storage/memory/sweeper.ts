import type { Clock } from '../../time/clock.js';
import { Wakeup } from '../../time/wakeup.js';
import type { KeyTable } from './key-table.js';

/** Rows that one turn of the sweep looks at: little work, even before V8 has compiled it. */
const SLICE = 256;
const LEAST_PAUSE_MS = 1000;

/** Removes idle keys from all tables, on one timer. */
export class Sweeper {
  private readonly wakeup: Wakeup;
  /** No key is idle before this, except those that the sweep in progress has yet to see. */
  private earliest = Infinity;
  private sweeping: Generator<void, void, number> | undefined = undefined;

  constructor(
    private readonly tables: readonly KeyTable[],
    private readonly clock: Clock,
  ) {
    this.wakeup = new Wakeup(clock, () => this.sweepSlice());
  }

  /** Makes sure that a sweep follows `idleAt`. */
  expect(idleAt: number, now: number): void {
    if (idleAt >= this.earliest) return;
    this.earliest = idleAt;
    if (!this.sweeping) this.wakeup.by(Math.max(idleAt, now + LEAST_PAUSE_MS));
  }

  stop(): void {
    this.wakeup.stop();
  }

  private sweepSlice(): void {
    const now = this.clock.now();
    this.sweeping ??= this.sweep(now);
    if (!this.sweeping.next(now).done) return this.wakeup.by(now + 1);
    this.sweeping = undefined;
    if (this.earliest < Infinity) this.wakeup.by(Math.max(this.earliest, now + LEAST_PAUSE_MS));
  }

  /** Goes from the last row down, so that the row which fills a freed one has been seen already. It pauses after each slice. */
  private *sweep(now: number): Generator<void, void, number> {
    this.earliest = Infinity;
    let seen = 0;
    for (const table of this.tables) {
      for (let row = table.size - 1; row >= 0; row = Math.min(row, table.size) - 1) {
        const idleAt = table.idleAt(row);
        if (idleAt <= now) table.remove(row);
        else this.earliest = Math.min(this.earliest, idleAt);
        if (++seen % SLICE === 0) now = yield;
      }
    }
  }
}
