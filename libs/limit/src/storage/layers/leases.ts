import { show, Warnings } from '../../log.js';
import type { Clock } from '../../time/clock.js';
import { Wakeup } from '../../time/wakeup.js';
import { KeyMap } from '../key-map.js';
import { DUST } from '../key-state.js';
import type { Lease } from '../limit-store.js';
import type { KeyRef } from '../operation.js';
import { limitNameOf, type Rule } from '../rule.js';
import { ownCopy } from '../stored-key.js';
import type { Batch, Cell } from './batch.js';
import type { SendNotes } from './notes.js';

const RENEWALS_PER_LEASE = 3;

/** This process's slots of one key. */
class Holding implements KeyRef {
  held = 0;
  /** Since the last note. */
  released = 0;
  /** In takes that the storage has yet to answer. */
  asked = 0;
  unanswered = 0;
  /** Whether the storage may count other than `held`, even once it has heard of `released`. */
  isInDoubt = false;
  /** When the storage was last sent a note, and last sent one that it answered. */
  notedAt = -Infinity;
  renewedAt: number;
  lease: AbortController | undefined = undefined;

  constructor(
    readonly rule: Rule,
    readonly key: string,
    /** When this process last saw to it, in an outage too. */
    public tendedAt: number,
  ) {
    this.renewedAt = tendedAt;
  }
}

/** Counts the slots that this process holds, renews their leases, and tells the holders of a lease that is lost. */
export class Leases {
  private readonly byKey = new KeyMap<Holding>();
  /** By the length of the lease. */
  private readonly renewals = new Map<number, Wakeup>();
  private readonly warnings = new Warnings();
  private isClosed = false;

  constructor(
    private readonly clock: Clock,
    private readonly sendNotes: SendNotes,
  ) {}

  keys(): KeyRef[] {
    return this.byKey.values();
  }

  countOf(ref: KeyRef): number {
    return this.byKey.get(ref)?.held ?? 0;
  }

  leaseOf(ref: KeyRef): Lease | undefined {
    const holding = this.byKey.get(ref);
    return holding && (holding.lease ??= new AbortController());
  }

  /** For a slot that was taken without the storage. */
  grant(ref: KeyRef, amount: number): void {
    this.holdingOf(ref, this.clock.now()).held += amount;
  }

  release(ref: KeyRef, amount: number): void {
    const holding = this.byKey.get(ref);
    if (!holding) return;
    this.tend(holding, this.clock.now());
    holding.held = holding.held - amount > DUST ? holding.held - amount : 0;
    holding.released += amount;
    this.dropIfDone(holding);
  }

  noteSlots(cell: Cell, batch: Batch): void {
    const now = this.clock.now();
    const holding = this.holdingOf(cell.operation, now);
    const { held, released, asked } = holding;
    this.tend(holding, now);
    cell.slots = { released, least: held, most: held + asked };
    holding.released = 0;
    holding.isInDoubt &&= asked > 0;
    holding.asked += cell.asked;
    holding.unanswered++;
    holding.notedAt = now;
    batch.listeners.push((hasRun) => {
      holding.asked = --holding.unanswered > 0 ? holding.asked - cell.asked : 0;
      if (hasRun) {
        const { spent, rule } = cell.outcome;
        if (hasLapsed(holding, now) && spent > rule.limit + rule.tolerance)
          this.lose(holding, 'the storage was out of reach, and others took its slots');
        holding.held += cell.granted;
        holding.renewedAt = now;
      } else holding.isInDoubt = true;
      this.dropIfDone(holding);
    });
  }

  /** Gives up every slot. The keys' next batches say so. */
  close(): void {
    this.isClosed = true;
    for (const renewal of this.renewals.values()) renewal.stop();
    for (const holding of this.byKey.values()) this.release(holding, holding.held + holding.asked);
  }

  private holdingOf(ref: KeyRef, now: number): Holding {
    let holding = this.byKey.get(ref);
    if (holding) return holding;
    holding = new Holding(ref.rule, ownCopy(ref.key), now);
    this.byKey.set(holding, holding);
    this.renewLater(ref.rule.periodMs, now);
    return holding;
  }

  /** In an outage the holders go on, as new ones would be admitted, unless the limit cannot do without the storage. */
  private tend(holding: Holding, now: number): void {
    if (now - holding.tendedAt > holding.rule.periodMs) this.lose(holding, 'the process stalled');
    else if (holding.rule.onStorageError === 'deny' && hasLapsed(holding, now))
      this.lose(holding, 'the storage was out of reach');
    holding.tendedAt = now;
  }

  private lose(holding: Holding, cause: string): void {
    const { held, lease, rule } = holding;
    if (held === 0) return;
    const name = show(limitNameOf(rule));
    const message = `A lease of the limit ${name} ran out while its slots were held: ${cause}`;
    this.warnings.once(`${message}. Decision.signal tells the holders; a longer lease makes this rarer`);
    holding.lease = undefined;
    // Later, as a listener may release its slot at once.
    if (lease) queueMicrotask(() => lease.abort(new Error(message)));
  }

  private dropIfDone(holding: Holding): boolean {
    if (holding.held > 0 || holding.unanswered > 0) return false;
    const isOwed =
      (holding.released > 0 || holding.isInDoubt) &&
      this.clock.now() < holding.notedAt + holding.rule.periodMs;
    if (!isOwed) this.byKey.delete(holding);
    return !isOwed;
  }

  private renewLater(leaseMs: number, now: number): void {
    if (this.isClosed) return;
    let renewal = this.renewals.get(leaseMs);
    if (!renewal) this.renewals.set(leaseMs, (renewal = new Wakeup(this.clock, () => this.renew(leaseMs))));
    renewal.by(now + leaseMs / RENEWALS_PER_LEASE);
  }

  private renew(leaseMs: number): void {
    const holdings = this.byKey.values();
    if (!holdings.some(({ rule }) => rule.periodMs === leaseMs)) return;
    this.renewLater(leaseMs, this.clock.now());
    void this.sendNotes(holdings, (holding) => {
      if (holding.rule.periodMs !== leaseMs || this.byKey.get(holding) !== holding) return false;
      this.tend(holding, this.clock.now());
      return !this.dropIfDone(holding);
    });
  }
}

const hasLapsed = ({ renewedAt, rule }: Holding, now: number): boolean => now - renewedAt > rule.periodMs;
