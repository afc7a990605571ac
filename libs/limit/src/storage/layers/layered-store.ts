import { setImmediate } from 'node:timers/promises';
import { after, type MaybePromise } from '../../maybe-async.js';
import type { Clock } from '../../time/clock.js';
import { Wakeup } from '../../time/wakeup.js';
import type { StorageStatus } from '../limit-storage.js';
import type { Lease, LimitStore } from '../limit-store.js';
import { isRelease, type KeyRef, type Operation, operationOn } from '../operation.js';
import type { Outcome } from '../outcome.js';
import type { Rule } from '../rule.js';
import type { BatchDecider } from './batch-decider.js';
import type { Terms } from './batcher.js';
import { Failover } from './failover.js';
import { Leases } from './leases.js';
import { LocalFallback } from './local-fallback.js';
import { Outbox } from './outbox.js';
import { Partitions } from './partitions.js';
import { RefusalCache } from './refusal-cache.js';
import { SlotHints } from './slot-hints.js';

/** Keys in one round of renewing or catching up. The next round waits for it, so that requests go in between. */
const ROUND = 256;
const RETRY_MS = 1000;
/** At shutdown: how long the storage may take nothing from the outbox, and how often it is tried. */
const [CLOSING_MS, CLOSING_RETRY_MS] = [5000, 50];

/**
 * Limits in a shared storage. A step passes the cache of refusals, is parted by `Partitions` if it must be, and
 * reaches the storage in a batch, or else the local fallback, through `Failover`.
 */
export class LayeredStore implements LimitStore {
  readonly isShared = true;
  private readonly clock: Clock;
  private readonly refusals: RefusalCache;
  private readonly partitions: Partitions;
  private readonly failover: Failover;
  private readonly fallback: LocalFallback;
  private readonly outbox: Outbox;
  private readonly leases: Leases;
  private readonly hints: SlotHints;
  private readonly retry: Wakeup;
  private draining: Promise<void> | undefined;

  /** `testClock` takes the place of the storage's time. */
  constructor(
    private readonly decider: BatchDecider,
    status: StorageStatus,
    appClock: Clock,
    testClock: Clock | undefined,
  ) {
    this.clock = testClock ?? decider.clock;
    this.refusals = new RefusalCache(this.clock);
    this.hints = new SlotHints(decider);
    this.leases = new Leases(this.clock, (refs, isDue) => void this.send(refs, isDue));
    this.fallback = new LocalFallback(appClock, (ref) => this.leases.countOf(ref));
    this.retry = new Wakeup(decider.clock, () => void this.drain());
    this.outbox = new Outbox(appClock, {
      owes: () => this.retry.isSet || this.retry.within(RETRY_MS),
      delivered: (ref) => this.fallback.forget(ref),
      unsent: (usage) => status.unsent$.next(usage),
    });
    const { refusals, fallback, outbox, leases } = this;
    this.failover = new Failover(decider, { refusals, fallback, outbox, leases }, (...step) =>
      this.runApart(...step),
    );
    this.partitions = new Partitions(decider, this.failover, (refund) =>
      this.run([refund], ([left]) => left),
    );
    decider.changed$.subscribe(() => {
      this.refusals.clear();
      // Every failed attempt to connect is a change. The timers serve the other partitions meanwhile.
      if (!decider.isAllUp) return;
      void this.send(this.leases.keys());
      void this.drain();
    });
  }

  run<T>(operations: readonly Operation[], next: (outcomes: Outcome[]) => MaybePromise<T>): MaybePromise<T> {
    if (operations[0].kind !== 'take') operations = operations.map((each) => this.released(each));
    const refused = this.refusals.recall(operations);
    if (refused) return next(refused);
    return this.decide(operations, next);
  }

  takeNow(rule: Rule, key: string, amount: number, mayWait: boolean): Outcome | undefined {
    return mayWait ? undefined : this.refusals.recallAlone(rule, key, amount);
  }

  watchSlots(ref: KeyRef, onFreed: () => void): () => void {
    return this.hints.watch(ref, onFreed);
  }

  leaseOf(ref: KeyRef): Lease | undefined {
    return this.leases.leaseOf(ref);
  }

  /** Frees this process's slots and empties the outbox, waiting for a storage that is away. Hands over what is left. */
  async close(): Promise<void> {
    const { leases, outbox, failover } = this;
    const { clock } = this.decider;
    leases.close();
    await Promise.all([this.drain(), this.send(leases.keys()), failover.idle()]);
    for (let least = Infinity, giveUpAt = 0; ;) {
      await Promise.all([this.drain(), failover.idle()]);
      if (outbox.size < least) [least, giveUpAt] = [outbox.size, clock.now() + CLOSING_MS];
      if (outbox.size === 0 || clock.now() >= giveUpAt) break;
      await new Promise<void>((resolve) => clock.setTimer(clock.now() + CLOSING_RETRY_MS, resolve, true));
    }
    this.retry.stop();
    this.fallback.stop();
    outbox.abandon();
  }

  /** A release holds in this process at once, and reaches the storage in its key's note. */
  private released(operation: Operation): Operation {
    if (!isRelease(operation)) return operation;
    this.leases.release(operation, -operation.amount);
    this.hints.freedHere(operation);
    return operationOn(operation, 'check');
  }

  private decide<T>(
    operations: readonly Operation[],
    next: (outcomes: Outcome[]) => MaybePromise<T>,
  ): MaybePromise<T> {
    const partition = this.partitions.commonTo(operations);
    if (partition === undefined) return after(this.runApart(operations), next);
    return this.failover.run(operations, partition, undefined, next);
  }

  /** The cache of refusals needs the outcomes of the whole step. */
  private runApart(operations: readonly Operation[], terms?: Terms): MaybePromise<Outcome[]> {
    const askedAt = this.clock.now();
    return after(this.partitions.runApart(operations, terms), (outcomes) => {
      this.refusals.learn(operations, outcomes, askedAt);
      return outcomes;
    });
  }

  private drain(): Promise<void> {
    const { outbox } = this;
    return (this.draining ??= this.send(outbox.keys(), (ref) => outbox.awaitsBatch(ref)).then(() => {
      this.draining = undefined;
      if (outbox.size > 0) this.retry.within(RETRY_MS);
    }));
  }

  /** Gets keys into batches, a round at a time, for the sake of their notes. */
  private async send<T extends KeyRef>(refs: readonly T[], isDue?: (ref: T) => boolean): Promise<void> {
    const { decider } = this;
    for (let from = 0; from < refs.length; from += ROUND) {
      const round = refs
        .slice(from, from + ROUND)
        .filter((ref) => (!isDue || isDue(ref)) && decider.isUp(decider.partitionOf(ref)));
      await Promise.all(round.map(async (ref) => this.decide([operationOn(ref, 'check')], () => {})));
      if (from + ROUND < refs.length) await setImmediate();
    }
  }
}
