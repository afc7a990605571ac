import { advance } from '../decide.js';
import { chargeTimeOf, countOf } from '../key-state.js';
import type { Operation } from '../operation.js';
import { StoredValue } from './stored-value.js';
import {
  ENTRY_KEPT_MS,
  FEWEST_ENTRIES,
  MOST_ENTRIES,
  PAUSE_KEPT_MS,
  PAUSE_MARK,
  RESET_MARK,
  rowsOf,
} from './value-layout.js';

/**
 * A calendar window. After the state come its period's bounds, then entries of `writer, sequence, amount, chargedAt`:
 * what a batch added to the count or, with a negative sequence number, to the previous period's. Release 1.1 reads
 * only its own entries, and keeps the others.
 */
export class BilledValue extends StoredValue {
  private entries: number[][] = [];
  /** The parts of the counts that this batch did not charge. */
  private before = { spent: 0, extra: 0 };
  /** The count as it was stored. */
  private readonly loaded = this.cell.state.spent;
  private pause: { from: number; spent: number; until: number } | undefined;

  override applyNotes(): boolean {
    const { state, operation, bill, amendments } = this.cell;
    const { rule } = operation;
    const entries = this.readPeriod();
    const own = entries.filter(([writer]) => writer === this.batch.writer);
    if (own.some(([, signed]) => Math.abs(signed) >= this.batch.sequence)) return false;
    advance(rule, state, this.now);
    this.entries = this.recentOf(entries.filter((entry) => !own.includes(entry)));

    // The counts may pass below zero on the way, as a refund can have followed what is voided and added again.
    const { oldestOpen, voided, usage } = bill!;
    for (const entry of own) {
      const sequence = Math.abs(entry[1]);
      if (voided.some(({ from, to }) => sequence >= from && sequence <= to)) this.undo(entry);
      else if (sequence >= oldestOpen) this.entries.push(entry);
    }
    this.amend();
    this.before = { spent: state.spent, extra: state.extra };
    // A reset that ran after all has the storage's time, which may be later than this process took it to be.
    const afterReset = Math.max(amendments?.resetAt ?? Infinity, state.period!.startsAt);
    for (const { amount, chargedAt } of usage) {
      const count = chargedAt >= afterReset ? 'spent' : countOf(state.period!, rule.periodMs, chargedAt);
      if (count) state[count] += amount;
    }
    state.spent = Math.max(0, state.spent);
    state.extra = Math.max(0, state.extra);
    state.changed ||= voided.length + usage.length > 0;
    return true;
  }

  override decided({ kind }: Operation): void {
    if (kind === 'reset') this.before.spent = 0;
  }

  protected override fits(size: number): boolean {
    return size >= 48 && size % 32 === 16;
  }

  protected override newTail(): number[] {
    const { before, now, batch } = this;
    const { state } = this.cell;
    const { startsAt, endsAt, resetAt } = state.period!;
    const tail = [startsAt, endsAt];
    if (resetAt !== undefined) tail.push(RESET_MARK, resetAt, 0, now);
    tail.push(...this.pauseEntry());
    for (const entry of this.entries) tail.push(...entry);
    tail.push(batch.writer, batch.sequence, state.spent - before.spent, chargeTimeOf(state));
    if (state.extra !== before.extra)
      tail.push(batch.writer, -batch.sequence, state.extra - before.extra, Math.max(now, startsAt));
    return tail;
  }

  /** The entries outlast a count that has gone back to zero. */
  protected override keptForMs(): number {
    const writtenAt = this.cell.state.changed ? this.now : this.found ? this.writtenAt : -Infinity;
    return Math.max(super.keptForMs(), writtenAt + ENTRY_KEPT_MS - this.now);
  }

  /** It never touches a period that has ended, nor takes again what another reset has taken. */
  protected override reset(resetAt: number, older: { spent: number; at: number }): void {
    const { state } = this.cell;
    const { startsAt, resetAt: last = -Infinity } = state.period!;
    if (resetAt < startsAt || resetAt <= last) return;
    const { pause, loaded } = this;
    const isAfterPause = pause && pause.from >= startsAt && pause.from <= resetAt;
    const paused = isAfterPause ? pause.spent - Math.max(0, loaded - state.spent) : 0;
    state.spent = Math.max(0, state.spent - Math.max(older.at >= last ? older.spent : 0, paused));
    state.period = { ...state.period!, resetAt };
  }

  /** Gives the writers' entries. */
  private readPeriod(): number[][] {
    const [startsAt, endsAt] = this.tail;
    const entries = rowsOf(this.tail.slice(2), 4);
    const resetAt = entries[0]?.[0] === RESET_MARK ? entries.shift()![1] : undefined;
    if (entries[0]?.[0] === PAUSE_MARK) {
      const [, from, spent, until] = entries.shift()!;
      this.pause = { from, spent, until };
    }
    if (startsAt > -1e16 && startsAt < endsAt && endsAt < 1e16)
      this.cell.state.period = { startsAt, endsAt, resetAt };
    return entries;
  }

  /** Whatever has left the count since may have been part of the pause's. */
  private pauseEntry(): number[] {
    const { pause, loaded, before, writtenAt, now } = this;
    const isKept = pause && pause.until - pause.from > now - writtenAt && pause.until > now - PAUSE_KEPT_MS;
    const { from, spent, until } = isKept ? pause : { from: writtenAt, spent: loaded, until: now };
    const gone = Math.max(0, loaded - before.spent) + Math.max(0, before.spent - this.cell.state.spent);
    return loaded > 0 && spent > gone && until > from ? [PAUSE_MARK, from, spent - gone, until] : [];
  }

  private recentOf(others: number[][]): number[][] {
    let from = Math.max(0, others.length - MOST_ENTRIES);
    while (others.length - from > FEWEST_ENTRIES && others[from][3] < this.now - ENTRY_KEPT_MS) from++;
    return others.slice(from);
  }

  private undo([, signed, amount, chargedAt]: number[]): void {
    const { state, operation } = this.cell;
    const period = state.period!;
    const count =
      signed > 0
        ? countOf(period, operation.rule.periodMs, chargedAt)
        : chargedAt >= period.startsAt && 'extra';
    if (count) state[count] -= amount;
  }
}
