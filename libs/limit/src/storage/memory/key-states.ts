import type { Clock } from '../../time/clock.js';
import { KeyState } from '../key-state.js';
import type { KeyRef } from '../operation.js';
import type { Outcome } from '../outcome.js';
import type { Rule } from '../rule.js';
import { rowToEvict, tableToEvictFrom } from './eviction.js';
import { KeyTable, NEW, PINNED, REFUSED, USED } from './key-table.js';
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

  tableOf({ id }: Rule): KeyTable {
    let table = this.byRule.get(id);
    if (table) return table;
    this.tables.push((table = new KeyTable()));
    this.byRule.set(id, table);
    return table;
  }

  has(ref: KeyRef): boolean {
    return this.tableOf(ref.rule).index.get(ref.key) !== undefined;
  }

  stateOf(ref: KeyRef): KeyState {
    const state = new KeyState();
    this.tableOf(ref.rule).load(ref.key, state);
    return state;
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
    const idleAt = now + outcome.idleInMs;
    const rank = rankAfter(outcome, row === undefined ? undefined : table.rank(row));
    if (row === undefined) table.update(this.addRow(table, key, now), outcome, idleAt, rank);
    else table.update(row, isChanged ? outcome : undefined, idleAt, rank);
    this.sweeper.expect(idleAt, now);
  }

  /** `save`, for a key whose row is not at hand. */
  put(ref: KeyRef, outcome: Outcome, isChanged: boolean, now: number): void {
    const table = this.tableOf(ref.rule);
    this.save(table, ref.key, table.index.get(ref.key), outcome, isChanged, now);
  }

  delete({ rule, key }: KeyRef): void {
    const table = this.tableOf(rule);
    const row = table.index.get(key);
    if (row !== undefined) table.remove(row);
  }

  stop(): void {
    this.sweeper.stop();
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

/** A refused key stays marked until it is idle, though a call of its gets through now and then. */
function rankAfter({ blocked, idleInMs, verdict }: Outcome, rank: number | undefined): number {
  if (blocked > 0 || idleInMs === Infinity) return PINNED;
  if (rank === undefined) return verdict === 'refused' ? REFUSED : NEW;
  return verdict === 'refused' || rank >= REFUSED ? REFUSED : USED;
}
