// This file, billed-value.ts and slots-value.ts have Lua twins in the Redis storage.
import { CENTURY_MS } from '../../config/values.js';
import { advance } from '../decide.js';
import { IDLE } from '../key-state.js';
import type { Batch, Cell } from '../layers/batch.js';
import type { Operation } from '../operation.js';
import type { StorageWrite } from '../storage-backend.js';
import { STATE_BYTES, toBytes, toNumbers } from './value-layout.js';

/** A key's value from the reading to the writing. This much serves a bucket, or a fixed or sliding window. */
export class StoredValue {
  /** The numbers after the state. */
  protected readonly tail: number[] = [];
  protected readonly writtenAt: number;

  /** Loads the cell's state. */
  constructor(
    protected readonly cell: Cell,
    protected readonly batch: Batch,
    protected readonly found: Uint8Array | undefined,
    protected readonly now: number,
  ) {
    const [spent, extra, at, blocked, ...tail] = found && this.fits(found.length) ? toNumbers(found) : [-1];
    const isReadable =
      spent >= 0 &&
      extra >= 0 &&
      spent + extra < 1e30 &&
      blocked >= 0 &&
      blocked <= CENTURY_MS &&
      Math.abs(at) < 1e16;
    cell.state.load(isReadable ? { spent, extra, at, blocked, period: undefined } : IDLE);
    cell.state.changed = cell.wasForeign = found !== undefined && !isReadable;
    if (isReadable) this.tail = tail;
    this.writtenAt = cell.state.at;
  }

  /** Applies the cell's notes. Gives false if the batch is stale. */
  applyNotes(): boolean {
    if (!this.cell.amendments) return true;
    advance(this.cell.operation.rule, this.cell.state, this.now);
    this.amend();
    return true;
  }

  /** Hears of each operation on the key, once the cell has its outcome. */
  decided(_operation: Operation): void {}

  /** Gives no write for a key that was idle and still is. */
  save(key: string, keptFrom: number): StorageWrite | undefined {
    const { state, outcome } = this.cell;
    const keptForMs = Math.min(Math.max(this.keptForMs(), state.blocked), CENTURY_MS);
    const expiresAt = Math.ceil(keptFrom + keptForMs);
    // One that has not changed gets a new expiry, as the rate may have been lowered.
    const value = state.changed
      ? toBytes([...this.counts(), outcome.at, state.blocked, ...this.newTail()])
      : this.found && Buffer.from(this.found);
    return value && keptForMs > 0
      ? { key, value, expiresAt }
      : this.found && { key, value: undefined, expiresAt };
  }

  protected fits(size: number): boolean {
    return size === STATE_BYTES;
  }

  protected counts(): [spent: number, extra: number] {
    return [this.cell.state.spent, this.cell.state.extra];
  }

  protected newTail(): number[] {
    return [];
  }

  protected keptForMs(): number {
    return this.cell.outcome.idleInMs;
  }

  /** A late lift undoes everything if the key has not been written since, and otherwise what is known to be older. */
  protected amend(): void {
    const { state, amendments } = this.cell;
    if (!amendments) return;
    const { known, blockMs, reckonedNow } = amendments;
    const aheadMs = Math.max(0, (reckonedNow ?? this.now) - this.now);
    const [resetAt, liftedAt] = [amendments.resetAt, amendments.liftedAt].map((at) =>
      at === undefined ? undefined : at - aheadMs,
    );
    const isOlderBlock =
      liftedAt !== undefined &&
      (this.writtenAt <= liftedAt || this.now + state.blocked <= known.blockedUntil + 1);
    state.blocked = Math.max(isOlderBlock ? 0 : state.blocked, blockMs);
    state.changed = true;
    if (resetAt !== undefined)
      this.reset(
        resetAt,
        this.writtenAt <= resetAt ? { spent: state.spent, extra: state.extra, at: Infinity } : known,
      );
  }

  protected reset(_resetAt: number, older: { spent: number; extra: number; at: number }): void {
    const { state } = this.cell;
    state.spent = Math.max(0, state.spent - older.spent);
    state.extra = Math.max(0, state.extra - older.extra);
  }
}
