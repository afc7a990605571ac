import type { Clock } from '../../time/clock.js';
import { IDLE, KeyState } from '../key-state.js';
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
  private latest: KeyTable | undefined = undefined;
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
    if (this.latest?.id !== id) this.latest = this.byRule.get(id) ?? this.addTable(id);
    return this.latest;
  }

  has(ref: KeyRef): boolean {
    return this.tableOf(ref.rule).index.get(ref.key) !== undefined;
  }

  stateOf(ref: KeyRef): KeyState {
    const state = new KeyState();
    this.load(this.tableOf(ref.rule), ref.key, state);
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
    const isNew = row === undefined;
    row ??= this.addRow(table, key, now);
    const idleAt = now + outcome.idleInMs;
    table.update(
      row,
      isNew || isChanged ? outcome : undefined,
      idleAt,
      rankAfter(outcome, isNew ? undefined : table.rank(row)),
    );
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

  private addTable(id: string): KeyTable {
    const table = new KeyTable(id);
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

/** A refused key stays marked until it is idle, though a call of its gets through now and then. */
function rankAfter({ blocked, idleInMs, verdict }: Outcome, rank: number | undefined): number {
  if (blocked > 0 || idleInMs === Infinity) return PINNED;
  if (rank === undefined) return verdict === 'refused' ? REFUSED : NEW;
  return verdict === 'refused' || rank >= REFUSED ? REFUSED : USED;
}
