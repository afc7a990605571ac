import { advance } from '../decide.js';
import { DUST } from '../key-state.js';
import { WAITING_MARK_MS } from '../layers/notes.js';
import type { Operation } from '../operation.js';
import { StoredValue } from './stored-value.js';
import { rowsOf } from './value-layout.js';

/** What one replica holds, and what it has waited for since when, in the order in which it is stored. */
const SHARE_FIELDS = ['writer', 'held', 'expiresAt', 'wanted', 'since', 'waitsUntil'] as const;
type Share = Record<(typeof SHARE_FIELDS)[number], number>;

/** Slots. After the state comes a share for each replica that holds or awaits some. The counts are made of those. */
export class SlotsValue extends StoredValue {
  private others!: Share[];
  private own!: Share;

  override applyNotes(): boolean {
    const { state, operation, slots } = this.cell;
    const { writer } = this.batch;
    const shares = rowsOf(this.tail, SHARE_FIELDS.length).map((row) => this.shareOf(row));
    const own = (this.own = shares.find((share) => share.writer === writer) ?? this.shareOf([writer]));
    this.others = shares.filter((share) => share !== own && share.held + share.wanted > 0);
    const held = Math.min(Math.max(own.held - slots!.released, slots!.least), slots!.most);
    own.held = held < DUST ? 0 : held;

    const isAhead = (other: Share): boolean =>
      own.wanted === 0 || other.since < own.since || (other.since === own.since && other.writer < writer);
    state.spent = this.others.reduce((sum, other) => sum + other.held, 0) + own.held;
    state.extra = this.others.filter(isAhead).reduce((sum, other) => sum + other.wanted, 0);
    state.changed = true;
    advance(operation.rule, state, this.now);
    this.amend();
    return true;
  }

  override decided({ kind, amount, maxWaitMs }: Operation): void {
    const { own, now } = this;
    const { verdict, blocked, delayMs } = this.cell.outcome;
    if (kind === 'withdraw') own.wanted = 0;
    if (kind !== 'take') return;
    if (verdict === 'charged') own.held += amount;
    if (maxWaitMs === 0 || amount === 0) return;
    if (verdict === 'charged') [own.wanted, own.since] = [0, now];
    else if (verdict === 'refused' && blocked === 0 && delayMs < Infinity)
      [own.wanted, own.waitsUntil] = [amount, now + WAITING_MARK_MS];
  }

  protected override fits(size: number): boolean {
    return size % 48 === 32;
  }

  protected override counts(): [number, number] {
    return [0, 0];
  }

  protected override newTail(): number[] {
    return this.shares().flatMap((share) => SHARE_FIELDS.map((field) => share[field]));
  }

  protected override keptForMs(): number {
    const ends = this.shares().map(({ expiresAt, waitsUntil }) => Math.max(expiresAt, waitsUntil));
    return Math.max(this.now, ...ends) - this.now;
  }

  /** Holders keep their slots. */
  protected override reset(): void {}

  /** With this replica's lease renewed. */
  private shares(): Share[] {
    const { own, others, now } = this;
    if (own.held + own.wanted === 0) return others;
    const expiresAt = own.held > 0 ? now + this.cell.outcome.rule.periodMs : now;
    return [...others, { ...own, expiresAt, waitsUntil: own.wanted > 0 ? own.waitsUntil : now }];
  }

  /** Without what has run out. */
  private shareOf([writer, held, expiresAt, wanted, since, waitsUntil]: number[]): Share {
    const { now } = this;
    return {
      writer,
      ...(held > 0 && expiresAt > now ? { held, expiresAt } : { held: 0, expiresAt: now }),
      ...(wanted > 0 && waitsUntil > now
        ? { wanted, since, waitsUntil }
        : { wanted: 0, since: now, waitsUntil: now }),
    };
  }
}
