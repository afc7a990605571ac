import type { Clock } from '../../time/clock.js';
import { IDLE, KeyState } from '../key-state.js';
import type { KeyRef } from '../operation.js';
import type { Outcome } from '../outcome.js';
import { rowToEvict, tableToEvictFrom } from './eviction.js';
import { KeyTable, PINNED, REFUSED, USED } from './key-table.js';
import { Sweeper } from './sweeper.js';

/** The states of at most `maxKeys` keys over all limits, in this process's memory. */
export class KeyStates {
  private readonly byRule = new Map<string, KeyTable>();
  private readonly tables: KeyTable[] = [];
  private readonly sweeper: Sweeper;

  constructor(
    clock: Clock,
    private readonly maxKeys: number,
    /** Hears of each key that is forgotten before it is idle. */
    private readonly onEviction?: () => void,
  ) {
    this.sweeper = new Sweeper(this.tables, clock);
  }

  get size(): number {
    return this.tables.reduce((sum, { size }) => sum + size, 0);
  }

  tableOf({ rule }: KeyRef): KeyTable {
    return this.byRule.get(rule.id) ?? this.addTable(rule.id);
  }

  has(ref: KeyRef): boolean {
    return this.tableOf(ref).index.get(ref.key) !== undefined;
  }

  stateOf(ref: KeyRef): KeyState {
    const state = new KeyState();
    this.load(this.tableOf(ref), ref.key, state);
    return state;
  }

  /** Fills in the state. Gives the key's row, which holds until any key is saved. */
  load(table: KeyTable, key: string, state: KeyState): number | undefined {
    const row = table.index.get(key);
    if (row === undefined) state.load(IDLE);
    else table.read(row, state);
    return row;
  }

  /** Stores the state that the outcome left. `now` is the clock's. */
  save(
    table: KeyTable,
    key: string,
    row: number | undefined,
    outcome: Outcome,
    isChanged: boolean,
    now: number,
  ): void {
    if (outcome.idleInMs <= 0) {
      if (row !== undefined) table.remove(row);
      return;
    }
    if (row === undefined) table.write((row = this.addRow(table, key, now)), outcome);
    else {
      if (isChanged) table.write(row, outcome);
      // A refused key stays marked until it is idle, though a call of its gets through now and then.
      const rank = table.rank(row);
      if (rank < USED || rank === PINNED) table.setRank(row, rank < USED ? USED : REFUSED);
    }
    if (outcome.blocked > 0 || outcome.idleInMs === Infinity) table.setRank(row, PINNED);
    else if (outcome.verdict === 'refused') table.setRank(row, REFUSED);
    table.setIdleAt(row, now + outcome.idleInMs);
    this.sweeper.expect(now + outcome.idleInMs, now);
  }

  /** `save`, for a key whose row is not at hand. */
  put(ref: KeyRef, outcome: Outcome, isChanged: boolean, now: number): void {
    const table = this.tableOf(ref);
    this.save(table, ref.key, table.index.get(ref.key), outcome, isChanged, now);
  }

  stop(): void {
    this.sweeper.stop();
  }

  private addTable(id: string): KeyTable {
    const table = new KeyTable();
    this.byRule.set(id, table);
    this.tables.push(table);
    return table;
  }

  private addRow(growing: KeyTable, key: string, now: number): number {
    if (this.size >= this.maxKeys) {
      const table = tableToEvictFrom(growing, this.tables, this.maxKeys);
      const row = rowToEvict(table, now);
      if (table.idleAt(row) > now) this.onEviction?.();
      table.remove(row);
    }
    return growing.add(key);
  }
}
