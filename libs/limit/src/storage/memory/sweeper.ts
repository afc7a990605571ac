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
  /** The tables that await the sweep in progress, each with how many of its rows do. */
  private unswept: { readonly table: KeyTable; rows: number }[] = [];

  constructor(
    private readonly tables: readonly KeyTable[],
    private readonly clock: Clock,
  ) {
    this.wakeup = new Wakeup(clock, () => this.sweep());
  }

  /** Makes sure that a sweep follows `idleAt`. */
  expect(idleAt: number, now: number): void {
    if (idleAt >= this.earliest) return;
    this.earliest = idleAt;
    if (this.unswept.length === 0) this.wakeup.by(Math.max(idleAt, now + LEAST_PAUSE_MS));
  }

  stop(): void {
    this.wakeup.stop();
  }

  /** Goes from the last row down, so that the row which fills a freed one has been seen already. */
  private sweep(): void {
    const now = this.clock.now();
    if (this.unswept.length === 0) {
      this.unswept = this.tables.map((table) => ({ table, rows: table.size }));
      this.earliest = Infinity;
    }

    for (let budget = SLICE; budget > 0 && this.unswept.length > 0;) {
      const work = this.unswept.at(-1)!;
      const { table } = work;
      for (work.rows = Math.min(work.rows, table.size); budget > 0 && work.rows > 0; budget--) {
        const idleAt = table.idleAt(--work.rows);
        if (idleAt <= now) table.remove(work.rows);
        else if (idleAt < this.earliest) this.earliest = idleAt;
      }
      if (work.rows === 0) this.unswept.pop();
    }

    if (this.unswept.length > 0) this.wakeup.by(now + 1);
    else if (this.earliest < Infinity) this.wakeup.by(Math.max(this.earliest, now + LEAST_PAUSE_MS));
  }
}
