import type { UnsentUsage } from '../unsent-event.js';
import { Warnings } from '../../log.js';
import type { Clock } from '../../time/clock.js';
import { KeyMap } from '../key-map.js';
import type { StoredState } from '../key-state.js';
import type { KeyRef, Operation } from '../operation.js';
import type { Outcome } from '../outcome.js';
import type { Batch, Cell } from './batch.js';
import { Backlog, type Cause } from './backlog.js';
import type { AfterBatch, BillNote } from './notes.js';

/** For usage, and for each cause of amendments, so that no flood of lockouts crowds out what the app asks for. */
const MOST_KEYS = { usage: 100_000, app: 10_000, blockFor: 10_000 };
const WHEN_FULL = {
  usage:
    'of calendar windows were used while the storage was unavailable: the usage of the rest goes to LimitEvents.unsent$',
  app: 'were blocked or reset while the storage was unavailable: the rest hold only in this process, and only during outages',
  blockFor:
    'were locked out by blockFor while the storage was unavailable: the rest hold only in this process, and only during outages',
};
const NONE: readonly never[] = [];

/** The batches on a billed key that await their replies, oldest first, and the latest that was sent. */
interface Flights {
  readonly open: number[];
  latest: number;
}

export interface OutboxListener {
  /** Something is owed that no batch is carrying. */
  owes(): void;
  /** The storage has all that was done to this key without it. */
  delivered(ref: KeyRef): void;
  /** Usage that the storage will never get. */
  unsent(usage: UnsentUsage[]): void;
}

/** What the storage has missed, by key. The key's next batch carries it, and it stays until one is known to have run. */
export class Outbox {
  private readonly backlogs = new KeyMap<Backlog>();
  private readonly flights = new KeyMap<Flights>();
  /** How many backlogs each cause began. */
  private readonly sizes = { usage: 0, app: 0, blockFor: 0 };
  private readonly warnings = new Warnings();

  constructor(
    private readonly clock: Clock,
    private readonly listener: OutboxListener,
  ) {}

  get size(): number {
    return this.backlogs.size;
  }

  /** The keys that have something to send. */
  keys(): KeyRef[] {
    const now = this.clock.now();
    for (const backlog of this.backlogs.values()) if (backlog.isEmpty(now)) this.remove(backlog);
    return this.backlogs.values();
  }

  /** Whether the key's next batch would carry something. */
  awaitsBatch(ref: KeyRef): boolean {
    const backlog = this.backlogs.get(ref);
    return backlog !== undefined && !backlog.carrier;
  }

  /** The batch that is carrying the key's backlog now. */
  carrierOf(ref: KeyRef): Batch | undefined {
    return this.size > 0 ? this.backlogs.get(ref)?.carrier : undefined;
  }

  /** Takes note of what was decided without the storage. `known` is what a lift is sure to have followed. */
  add(operation: Operation, outcome: Outcome, known: StoredState | undefined): void {
    const { kind, rule, amount } = operation;
    const { verdict, blocked } = outcome;
    if (known) this.backlogOf(operation, 'app')?.lift(kind === 'reset', outcome, known, this.clock.now());
    else if (kind === 'block') this.backlogOf(operation, 'app')?.block(this.clock.now() + amount);
    // All of a lockout is left only at the refusal that begins it.
    else if (kind === 'take' && verdict === 'refused' && blocked > 0 && blocked === rule.blockForMs)
      this.backlogOf(operation, 'blockFor')?.block(this.clock.now() + blocked);
    else if (verdict === 'charged' && rule.algorithm.isBilled) {
      const kept = this.backlogOf(operation, 'usage');
      const backlog = kept ?? new Backlog(operation, 'usage');
      backlog.charge(amount, operation.origin ?? outcome);
      if (!kept) this.listener.unsent(backlog.unsent());
    }
  }

  /** Writes the cell's notes. One batch at a time carries a backlog. `now` is a guess at the storage's time. */
  annotate(cell: Cell, batch: Batch, now: number): AfterBatch | undefined {
    const { operation } = cell;
    const backlog = this.size > 0 ? this.backlogs.get(operation) : undefined;
    const load = backlog?.carrier ? undefined : backlog?.load(batch, now, this.clock.now());
    cell.amendments = load?.amendments;
    const afterBill = operation.rule.algorithm.isBilled && this.noteBill(cell, batch, backlog, load);
    if (!backlog || !load) return afterBill || undefined;
    return (hasRun) => {
      load.finish(hasRun);
      if (afterBill) afterBill(hasRun);
      if (!backlog.isEmpty(this.clock.now())) return this.listener.owes();
      this.remove(backlog);
      this.listener.delivered(backlog);
    };
  }

  /** For when the process is about to end. */
  abandon(): void {
    this.keys();
    const backlogs = this.backlogs.values();
    const usage = backlogs.flatMap((backlog) => backlog.unsent());
    const amended = backlogs.filter(({ isAmended }) => isAmended).length;
    const warn = (loss: string): void =>
      this.warnings.once(`The app closed while the storage was unavailable: ${loss}`);
    if (amended > 0) warn(`the blocks or resets of ${amended} keys never reached it`);
    if (usage.length === 0) return;
    const permits = usage.reduce((sum, { amount }) => sum + amount, 0);
    warn(
      `up to ${permits} permits that calendar windows admitted never reached it; LimitEvents.unsent$ lists them`,
    );
    this.listener.unsent(usage);
  }

  private noteBill(
    cell: Cell,
    { sequence }: Batch,
    backlog: Backlog | undefined,
    load: Omit<BillNote, 'oldestOpen'> | undefined,
  ): AfterBatch {
    const { operation } = cell;
    let found = this.flights.get(operation);
    if (!found) this.flights.set(operation, (found = { open: [], latest: backlog?.latest ?? 0 }));
    const flights = found;
    const previous = flights.latest;
    flights.open.push((flights.latest = sequence));
    cell.bill = {
      oldestOpen: Math.min(flights.open[0], backlog?.oldestInDoubt ?? Infinity),
      voided: load?.voided ?? NONE,
      usage: load?.usage ?? NONE,
    };
    return (hasRun) => {
      if (!hasRun && (cell.mayCharge || backlog))
        this.backlogOf(operation, 'usage')?.doubt(sequence, previous);
      if (flights.open.length > 1) return void flights.open.splice(flights.open.indexOf(sequence), 1);
      this.flights.delete(operation);
      const left = this.size > 0 ? this.backlogs.get(operation) : undefined;
      if (left) left.latest = flights.latest;
    };
  }

  /** The key's backlog, if there is room for it. */
  private backlogOf(ref: KeyRef, cause: Cause): Backlog | undefined {
    let backlog = this.backlogs.get(ref);
    if (!backlog && this.sizes[cause] >= MOST_KEYS[cause]) {
      this.warnings.once(`Over ${MOST_KEYS[cause]} keys ${WHEN_FULL[cause]}`);
      return undefined;
    }
    if (!backlog) {
      backlog = new Backlog(ref, cause);
      this.backlogs.set(backlog, backlog);
      this.sizes[cause]++;
    }
    if (!ref.rule.isProvisional) backlog.rule = ref.rule;
    this.listener.owes();
    return backlog;
  }

  private remove(backlog: Backlog): void {
    this.backlogs.delete(backlog);
    this.sizes[backlog.cause]--;
  }
}
