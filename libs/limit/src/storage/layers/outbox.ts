import type { Subject } from 'rxjs';
import type { UnsentUsage } from '../../events.js';
import { Warnings } from '../../log.js';
import type { Clock } from '../../time/clock.js';
import { Wakeup } from '../../time/wakeup.js';
import { KeyMap } from '../key-map.js';
import type { StoredState } from '../key-state.js';
import type { KeyRef, Operation } from '../operation.js';
import type { Outcome } from '../outcome.js';
import { Backlog, type Cause } from './backlog.js';
import type { Batch, Cell } from './batch.js';
import type { LocalFallback } from './local-fallback.js';
import type { SendNotes } from './notes.js';

const RETRY_MS = 1000;
/** For usage, and for each cause of amendments, so that no flood of lockouts crowds out what the app asks for. */
const MOST_KEYS = { usage: 100_000, app: 10_000, blockFor: 10_000 };
const STAY_HERE = 'hold only in this process, and only during outages';
const WHEN_FULL = {
  usage:
    'of calendar windows were used while the storage was unavailable: the usage of the rest goes to LimitEvents.unsent$',
  app: `were blocked or reset while the storage was unavailable: the rest ${STAY_HERE}`,
  blockFor: `were locked out by blockFor while the storage was unavailable: the rest ${STAY_HERE}`,
};
const NONE: readonly never[] = [];

/** What the storage has missed, by key. The key's next batch carries it, and it stays until one is known to have run. */
export class Outbox {
  /** How many batches have carried a backlog to the storage. */
  delivered = 0;
  private readonly backlogs = new KeyMap<Backlog>();
  /** The sequence numbers of the batches on each billed key that await their replies, oldest first. */
  private readonly unanswered = new KeyMap<number[]>();
  /** How many backlogs each cause began. */
  private readonly sizes = { usage: 0, app: 0, blockFor: 0 };
  private readonly warnings = new Warnings();
  private readonly retry: Wakeup;
  private draining: Promise<void> | undefined;

  constructor(
    realClock: Clock,
    private readonly fallback: LocalFallback,
    private readonly unsent$: Subject<UnsentUsage[]>,
    private readonly sendNotes: SendNotes,
  ) {
    this.retry = new Wakeup(realClock, () => void this.drain());
  }

  get size(): number {
    return this.backlogs.size;
  }

  /** Sends each backlog that no batch is carrying. */
  drain(): Promise<void> {
    const isWaiting = (ref: KeyRef): boolean => !!this.backlogs.get(ref) && !this.carrierOf(ref);
    return (this.draining ??= this.sendNotes(this.owed(), isWaiting).then(() => {
      this.draining = undefined;
      if (this.size > 0) this.retry.within(RETRY_MS);
    }));
  }

  /** The batch that is carrying the key's backlog now. */
  carrierOf(ref: KeyRef): Batch | undefined {
    return this.backlogs.get(ref)?.carrier;
  }

  /** Takes note of what was decided without the storage. `known` is what a lift is sure to have followed. */
  add(operation: Operation, outcome: Outcome, known: StoredState | undefined): void {
    const { kind, rule, amount } = operation;
    const { verdict, blocked } = outcome;
    if (known) this.backlogOf(operation, 'app')?.lift(kind === 'reset', outcome, known);
    else if (kind === 'block') this.backlogOf(operation, 'app')?.block(amount);
    // All of a lockout is left only at the refusal that begins it.
    else if (kind === 'take' && verdict === 'refused' && blocked > 0 && blocked === rule.blockForMs)
      this.backlogOf(operation, 'blockFor')?.block(blocked);
    else if (verdict === 'charged' && rule.algorithm.isBilled) {
      const kept = this.backlogOf(operation, 'usage');
      const backlog = kept ?? new Backlog(operation, 'usage', this.fallback.clock);
      backlog.charge(amount, operation.origin ?? outcome);
      if (!kept) this.unsent$.next(backlog.takeUsage());
    }
  }

  /** A batch that may have charged the key, and has no answer, is voided by a later one. */
  noteBill(cell: Cell, { sequence, listeners }: Batch): void {
    const { operation } = cell;
    const backlog = this.backlogs.get(operation);
    const previous = backlog?.latestBatch;
    if (backlog) backlog.latestBatch = sequence;
    const open = [...(this.unanswered.get(operation) ?? NONE), sequence];
    this.unanswered.set(operation, open);
    cell.bill = {
      oldestOpen: Math.min(open[0], backlog?.oldestInDoubt ?? Infinity),
      voided: NONE,
      usage: NONE,
    };
    listeners.push((hasRun) => {
      if (!hasRun && (cell.mayCharge || backlog))
        this.backlogOf(operation, 'usage')?.doubt(sequence, previous);
      const left = this.unanswered.get(operation)!;
      if (left.length > 1) left.splice(left.indexOf(sequence), 1);
      else this.unanswered.delete(operation);
    });
  }

  /** One batch at a time carries a backlog. */
  noteBacklog(cell: Cell, batch: Batch): void {
    const { fallback } = this;
    const backlog = this.backlogs.get(cell.operation);
    cell.amendments = undefined;
    if (!backlog || backlog.carrier) return;
    backlog.load(cell, batch, fallback.storageTimeAt(fallback.clock.now()));
    batch.listeners.push((hasRun) => {
      if (hasRun) this.delivered++;
      if (!backlog.isEmpty) return this.retry.within(RETRY_MS);
      this.remove(backlog);
      fallback.forget(backlog);
    });
  }

  /** For when the process is about to end. What the app is handed must never reach the storage as well. */
  handOver(): void {
    const usage = this.owed().flatMap((backlog) => backlog.takeUsage());
    if (usage.length === 0) return;
    const permits = usage.reduce((sum, { amount }) => sum + amount, 0);
    this.warnOfLoss(
      `up to ${permits} permits that calendar windows admitted never reached it; LimitEvents.unsent$ lists them`,
    );
    this.unsent$.next(usage);
  }

  stop(): void {
    this.retry.stop();
    const amended = this.owed().filter(({ isAmended }) => isAmended).length;
    if (amended > 0) this.warnOfLoss(`the blocks or resets of ${amended} keys never reached it`);
  }

  private warnOfLoss(loss: string): void {
    this.warnings.once(`The app closed while the storage was unavailable: ${loss}`);
  }

  /** Blocks that have run out are owed no longer. */
  private owed(): Backlog[] {
    for (const backlog of this.backlogs.values()) if (backlog.isEmpty) this.remove(backlog);
    return this.backlogs.values();
  }

  /** The key's backlog, if there is room for it. */
  private backlogOf(ref: KeyRef, cause: Cause): Backlog | undefined {
    let backlog = this.backlogs.get(ref);
    if (!backlog && this.sizes[cause] >= MOST_KEYS[cause]) {
      this.warnings.once(`Over ${MOST_KEYS[cause]} keys ${WHEN_FULL[cause]}`);
      return undefined;
    }
    if (!backlog) {
      backlog = new Backlog(ref, cause, this.fallback.clock);
      this.backlogs.set(backlog, backlog);
      this.sizes[cause]++;
    }
    if (!ref.rule.isProvisional) backlog.rule = ref.rule;
    this.retry.within(RETRY_MS);
    return backlog;
  }

  private remove(backlog: Backlog): void {
    this.backlogs.delete(backlog);
    this.sizes[backlog.cause]--;
  }
}
