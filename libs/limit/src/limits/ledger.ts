import { StorageUnavailableException } from '../exceptions.js';
import type { Runtime } from '../runtime.js';
import { MemoryStorage } from '../storage/memory-storage.js';
import { vetoes } from '../storage/operation.js';
import { Entry } from './entry.js';

const hasFailed = (entry: Entry): boolean => entry.failed;

/** Posts the entries of one request to the storage, all or none, and copes when the storage is away. */
export class Ledger {
  /** Enforces `'local'` limits during an outage. Each outage has a fresh one. */
  private standIn?: MemoryStorage;

  constructor(private readonly runtime: Runtime) {
    runtime.events.storage$.subscribe(({ status }) => status === 'up' && this.dropStandIn());
    runtime.onStop(() => this.dropStandIn());
  }

  /** Leaves the outcome in each entry. Gives a promise only if the storage does. */
  post(entries: readonly Entry[]): Promise<void> | undefined {
    if (!this.runtime.enabled) return undefined;
    const pending = this.runtime.session.run(entries);
    return pending ? pending.then(() => this.conclude(entries)) : this.conclude(entries);
  }

  /** Holds the caller for the turn that it booked, and hands the turn back if the caller leaves. */
  async wait(entries: readonly Entry[], waitMs: number, signal: AbortSignal | undefined): Promise<void> {
    try {
      await this.runtime.waits.sleep(entries[0].account.name, waitMs, signal);
    } catch (reason) {
      this.undo(entries);
      throw reason;
    }
  }

  /** Corrects a charge to `cost`, once. During an outage the correction is lost, and the first charge stands. */
  settle(entry: Entry, cost: number): Promise<void> | undefined {
    return this.correct('settle', entry, cost - entry.amount);
  }

  /** Where others may have booked behind an entry, a plain refund would give two callers the same instant. */
  undo(entries: readonly Entry[]): void {
    for (const entry of entries)
      void this.correct(entry.maxWaitMs > 0 ? 'cancel' : 'settle', entry, -entry.amount);
  }

  private correct(kind: 'settle' | 'cancel', entry: Entry, amount: number): Promise<void> | undefined {
    if (!entry.charged || entry.settled) return undefined;
    entry.settled = true;
    if (entry.standIn && entry.standIn !== this.standIn) return undefined;
    const correction = new Entry(kind, entry.account, entry.clientKey, amount, 0, entry);
    return (entry.standIn ?? this.runtime.session).run([correction]);
  }

  private conclude(entries: readonly Entry[]): undefined {
    if (entries.some(hasFailed)) this.applyPolicies(entries);
    const isRefused = entries.some(vetoes);
    // Entries in different Cluster slots, or partly decided locally, were not one atomic step.
    if (isRefused) this.undo(entries);
    for (let i = 0; i < entries.length; i++)
      if (entries[i].kind === 'take') this.count(entries[i], isRefused);
  }

  private applyPolicies(entries: readonly Entry[]): void {
    const failed = entries.filter(hasFailed);
    const denied = failed.find(({ account, rule }) => account.onStorageError === 'deny' && !rule.dryRun);
    if (denied) {
      this.undo(entries);
      denied.account.tally.refused += Number(denied.kind === 'take');
      throw new StorageUnavailableException(denied.account.name);
    }
    const local = failed.filter(({ account }) => account.onStorageError === 'local');
    if (local.length === 0) return;
    if (!this.standIn) (this.standIn = new MemoryStorage()).open(this.runtime.clock);
    for (const entry of local) entry.standIn = this.standIn;
    this.standIn.run(local);
  }

  private count(entry: Entry, isRefused: boolean): void {
    const { tally, name } = entry.account;
    const { dryRun } = entry.rule;
    if (entry.refused) {
      if (dryRun) tally.dryRunRefused++;
      else tally.refused++;
      const { events, clock } = this.runtime;
      if (!events.refusals.observed) return;
      const retryAfterMs = Math.ceil(entry.delayMs);
      events.refusals.next({ at: clock.now(), name, key: entry.clientKey, retryAfterMs, dryRun });
    } else if (!isRefused) {
      if (entry.delayMs > 0 && !dryRun) tally.delayed++;
      else tally.allowed++;
    }
  }

  private dropStandIn(): void {
    this.standIn?.close();
    this.standIn = undefined;
  }
}
