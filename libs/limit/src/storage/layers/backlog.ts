import type { UnsentUsage } from '../../events.js';
import type { Clock } from '../../time/clock.js';
import { advance } from '../decide.js';
import { chargeTimeOf, KeyState, type Period, type StoredState } from '../key-state.js';
import type { KeyRef } from '../operation.js';
import { limitNameOf, type Rule } from '../rule.js';
import { ownCopy } from '../stored-key.js';
import type { Batch, Cell } from './batch.js';
import type { LateAmendments, SequenceRange } from './notes.js';

/** For each period. Their times tell which of them came before another replica's reset. */
const MOST_CHARGES = 4;

/** Who began a backlog: calls that are billed, a `block`, `unblock` or `reset`, or a lockout. */
export type Cause = 'usage' | 'app' | 'blockFor';

interface Charge {
  amount: number;
  chargedAt: number;
  readonly period: Period;
  isCarried: boolean;
}

/** First the lift, then the block. */
interface Amendments extends Pick<LateAmendments, 'resetAt' | 'liftedAt'> {
  readonly known: StoredState;
  /** By how much the storage's clock was taken to be ahead of the app's, at the lift. */
  readonly skewMs: number;
  /** On the app's clock. */
  readonly blockedUntil: number;
}

const UNAMENDED: Amendments = {
  resetAt: undefined,
  liftedAt: undefined,
  known: new KeyState(),
  skewMs: 0,
  blockedUntil: -Infinity,
};

/** A reset that may have run must not take these from the key again. Only a billed key remembers that it has. */
export const afterDoubt = ({ algorithm }: Rule, known: StoredState): StoredState =>
  algorithm.isBilled ? known : { ...known, spent: 0, extra: 0 };

/** What the storage has yet to hear of one key. Delivering any of it twice, or late, does no harm. */
export class Backlog implements KeyRef {
  rule: Rule;
  readonly key: string;
  carrier: Batch | undefined = undefined;
  /** The sequence number of the key's latest batch, if that left after this began. */
  latestBatch: number | undefined = undefined;
  private amendments = UNAMENDED;
  private charges: Charge[] = [];
  private doubts: readonly SequenceRange[] = [];

  constructor(
    { rule, key }: KeyRef,
    readonly cause: Cause,
    private readonly appClock: Clock,
  ) {
    this.rule = rule;
    this.key = ownCopy(key);
  }

  get isAmended(): boolean {
    return this.amendments !== UNAMENDED;
  }

  get oldestInDoubt(): number {
    return this.doubts.reduce((oldest, { from }) => Math.min(oldest, from), Infinity);
  }

  get isEmpty(): boolean {
    const { liftedAt, blockedUntil } = this.amendments;
    const hasAmendments = liftedAt !== undefined || blockedUntil > this.appClock.now();
    return !hasAmendments && !this.carrier && this.charges.length + this.doubts.length === 0;
  }

  block(durationMs: number): void {
    const blockedUntil = Math.max(this.amendments.blockedUntil, this.appClock.now() + durationMs);
    this.amendments = { ...this.amendments, blockedUntil };
  }

  /** `after` is the state that the `reset` or `unblock` left here. */
  lift(isReset: boolean, after: StoredState, known: StoredState): void {
    const earlier = this.amendments;
    const at = chargeTimeOf(after);
    this.amendments = {
      resetAt: isReset ? at : earlier.resetAt,
      liftedAt: at,
      known: earlier.liftedAt === undefined ? known : earlier.known,
      skewMs: at - this.appClock.now(),
      blockedUntil: -Infinity,
    };
    if (isReset) this.charges = this.charges.filter(({ chargedAt }) => chargedAt < after.period!.startsAt);
  }

  /** `call` is the outcome of the take that is charged or corrected. */
  charge(amount: number, call: StoredState): void {
    const [chargedAt, period] = [chargeTimeOf(call), call.period!];
    const { resetAt = -Infinity } = this.amendments;
    if (amount === 0 || (chargedAt < resetAt && resetAt < period.endsAt)) return;
    const peers = this.charges.filter(
      (each) => !each.isCarried && each.chargedAt >= period.startsAt && each.chargedAt < period.endsAt,
    );
    let twin = peers.find((each) => each.chargedAt === chargedAt);
    if (peers.length >= MOST_CHARGES)
      twin ??= peers.find((each) => each.chargedAt > chargedAt) ?? peers.at(-1);
    if (!twin) return void this.charges.push({ amount, chargedAt, period, isCarried: false });
    twin.amount += amount;
    twin.chargedAt = Math.max(twin.chargedAt, chargedAt);
    if (twin.amount === 0) this.charges.splice(this.charges.indexOf(twin), 1);
  }

  /** A batch that may have charged the key. It joins the doubt about the key's `previous` batch, so that few are kept. */
  doubt(sequence: number, previous: number | undefined): void {
    const before = this.doubts.find(({ to }) => to === previous);
    const others = this.doubts.filter((each) => each !== before);
    this.doubts = [...others, { from: before?.from ?? sequence, to: sequence }];
  }

  /** Writes all of it into the cell's notes, and keeps it until the batch has run. `now` is a guess at the storage's time. */
  load(cell: Cell, carrier: Batch, now: number): void {
    const { amendments, doubts } = this;
    this.carrier = carrier;
    for (const charge of this.charges) charge.isCarried = true;
    if (this.isAmended) cell.amendments = this.lateAmendments(now);
    cell.bill &&= { ...cell.bill, voided: doubts, usage: [...this.charges] };
    carrier.listeners.push((hasRun) => {
      this.carrier = undefined;
      if (hasRun) {
        this.charges = this.charges.filter(({ isCarried }) => !isCarried);
        this.doubts = this.doubts.filter((doubt) => !doubts.includes(doubt));
      }
      for (const charge of this.charges) charge.isCarried = false;
      if (hasRun && this.amendments === amendments) this.amendments = UNAMENDED;
      else if (amendments.resetAt !== undefined)
        this.amendments = { ...this.amendments, known: afterDoubt(this.rule, this.amendments.known) };
    });
  }

  /** Gives up its usage, by period. */
  takeUsage(): UnsentUsage[] {
    const byPeriod = new Map<number, UnsentUsage>();
    const [name, isInDoubt] = [limitNameOf(this.rule), this.doubts.length > 0 || this.carrier !== undefined];
    for (const { amount, period } of this.charges.splice(0)) {
      const { startsAt, endsAt } = period;
      const sum = amount + (byPeriod.get(startsAt)?.amount ?? 0);
      byPeriod.set(startsAt, { name, key: this.key, amount: sum, period: { startsAt, endsAt }, isInDoubt });
    }
    return [...byPeriod.values()].filter(({ amount }) => amount !== 0);
  }

  private lateAmendments(now: number): LateAmendments {
    const localNow = this.appClock.now();
    const { resetAt, liftedAt, known, skewMs, blockedUntil } = this.amendments;
    const left = new KeyState().load(known);
    advance(this.rule, left, now);
    return {
      resetAt,
      liftedAt,
      reckonedNow: liftedAt !== undefined && known.at === 0 ? localNow + skewMs : undefined,
      known: { spent: left.spent, extra: left.extra, at: known.at, blockedUntil: known.at + known.blocked },
      blockMs: Math.max(0, blockedUntil - localNow),
    };
  }
}
