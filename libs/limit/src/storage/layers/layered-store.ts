import { setImmediate } from 'node:timers/promises';
import { after, type MaybePromise } from '../../maybe-async.js';
import type { Clock } from '../../time/clock.js';
import type { StorageStatus } from '../limit-storage.js';
import type { Lease, LimitStore } from '../limit-store.js';
import { isLift, isQuestion, isRelease, type KeyRef, type Operation, operationOn } from '../operation.js';
import type { Outcome } from '../outcome.js';
import type { Rule } from '../rule.js';
import { PolledSlotWatchers } from '../slot-watchers.js';
import { afterDoubt } from './backlog.js';
import { type Batch, Call } from './batch.js';
import type { BatchDecider } from './batch-decider.js';
import { Batcher, type Terms } from './batcher.js';
import { Leases } from './leases.js';
import { LocalFallback } from './local-fallback.js';
import type { SendNotes } from './notes.js';
import { Outbox } from './outbox.js';
import { commonPartition, Partitions } from './partitions.js';
import { RefusalCache } from './refusal-cache.js';

/** Keys in one round of renewing or catching up. The next round waits for it, so that requests go in between. */
const ROUND = 256;
/** At shutdown: how long the storage may take nothing from the outbox, and how often it is tried. */
const [CLOSING_MS, CLOSING_RETRY_MS] = [5000, 50];

/** Limits in a shared storage. It takes each step through the layers: `run` and `decide` show the whole way. */
export class LayeredStore implements LimitStore {
  readonly isShared = true;
  private readonly clock: Clock;
  private readonly refusals: RefusalCache;
  private readonly partitions: Partitions;
  private readonly batcher: Batcher;
  private readonly fallback: LocalFallback;
  private readonly outbox: Outbox;
  private readonly leases: Leases;
  private readonly watchers: PolledSlotWatchers;
  /** Since when a flush has found the outbox stuck. It outlasts that flush, so that an app waits only once. */
  private stall: { readonly delivered: number; readonly since: number } | undefined;

  /** `testClock` takes the place of the storage's time. */
  constructor(
    private readonly decider: BatchDecider,
    status: StorageStatus,
    appClock: Clock,
    testClock: Clock | undefined,
  ) {
    this.clock = testClock ?? decider.clock;
    this.refusals = new RefusalCache(this.clock);
    this.batcher = new Batcher(decider, (batch) => this.annotate(batch));
    this.leases = new Leases(this.clock, this.sendNotes);
    this.fallback = new LocalFallback(appClock, this.leases);
    this.outbox = new Outbox(decider.clock, this.fallback, status.unsent$, this.sendNotes);
    this.watchers = new PolledSlotWatchers(decider);
    this.partitions = new Partitions(
      decider,
      (part, terms) => this.decide([part], ([outcome]) => outcome, terms),
      (refund) => this.run([refund], ([outcome]) => outcome),
    );
    decider.changed$.subscribe(() => {
      this.refusals.clear();
      // Every failed attempt to connect is a change. The timers serve the other partitions meanwhile.
      if (!decider.isAllUp) return;
      void this.sendNotes(this.leases.keys());
      void this.outbox.drain();
    });
  }

  run<T>(operations: readonly Operation[], next: (outcomes: Outcome[]) => MaybePromise<T>): MaybePromise<T> {
    if (!isQuestion(operations[0])) return this.decide(operations.map(this.amendHere), next);
    const refused = this.refusals.recall(operations);
    return refused ? next(refused) : this.decide(operations, next);
  }

  takeNow(rule: Rule, key: string, amount: number, mayWait: boolean): Outcome | undefined {
    return mayWait ? undefined : this.refusals.recallAlone(rule, key, amount);
  }

  watchSlots(ref: KeyRef, onFreed: () => void): () => void {
    return this.watchers.add(ref, onFreed);
  }

  leaseOf(ref: KeyRef): Lease | undefined {
    return this.leases.leaseOf(ref);
  }

  /** Frees this process's slots, and flushes. */
  async close(): Promise<void> {
    const { leases, outbox } = this;
    leases.close();
    await Promise.all([outbox.drain(), this.sendNotes(leases.keys())]);
    await this.flush();
    this.fallback.stop();
    outbox.stop();
  }

  async flush(): Promise<void> {
    const { outbox, batcher } = this;
    const { clock } = this.decider;
    for (;;) {
      await Promise.all([outbox.drain(), batcher.idle()]);
      if (outbox.size === 0) break;
      const { delivered } = outbox;
      if (this.stall?.delivered !== delivered) this.stall = { delivered, since: clock.now() };
      if (clock.now() - this.stall.since >= CLOSING_MS) break;
      await new Promise<void>((resolve) => clock.setTimer(clock.now() + CLOSING_RETRY_MS, resolve, true));
    }
    outbox.handOver();
  }

  /** What an amendment means for this process at once. A release then reaches the storage in its key's note. */
  private readonly amendHere = (amendment: Operation): Operation => {
    if (!isRelease(amendment)) {
      this.refusals.forget(amendment);
      return amendment;
    }
    this.leases.release(amendment, -amendment.amount);
    this.watchers.freed(amendment);
    return operationOn(amendment, 'check');
  };

  /** Has the storage decide a step or, if it cannot, the local fallback. */
  private decide<T>(
    operations: readonly Operation[],
    next: (outcomes: Outcome[]) => MaybePromise<T>,
    terms?: Terms,
  ): MaybePromise<T> {
    const first = operations[0];
    const partition = commonPartition(this.decider, operations);
    if (partition === undefined) return after(this.decideApart(operations), next);
    if (!this.decider.isUp(partition) || correctsLocalCharge(first))
      return next(this.decideLocally(operations, false));
    if (!isQuestion(first)) {
      // An amendment must follow the key's backlog, which comes back if its batch fails.
      const carrier = this.outbox.carrierOf(first);
      if (carrier) return carrier.finished.then(() => this.decide(operations, next, terms));
      for (const operation of operations) if (isLift(operation)) this.fallback.liftOwn(operation);
    }
    const call = new Call(operations);
    const batch = this.batcher.add(call, partition, terms);
    return batch.finished.then((fate) => {
      if (fate === 'split' && !terms?.isAlone)
        return after(this.decideApart(operations, { isAlone: true, deadline: batch.deadline }), next);
      if (fate !== 'decided') return next(this.decideLocally(operations, fate === 'in-doubt'));
      return next(this.refusals.learn(operations, call.outcomes, batch.sentAt));
    });
  }

  /** The cache of refusals needs the outcomes of the whole step. */
  private decideApart(operations: readonly Operation[], terms?: Terms): MaybePromise<Outcome[]> {
    const askedAt = this.clock.now();
    return after(this.partitions.decide(operations, terms), (outcomes) =>
      this.refusals.learn(operations, outcomes, askedAt),
    );
  }

  /** What the storage misses goes into the outbox. */
  private decideLocally(operations: readonly Operation[], mayHaveRun: boolean): Outcome[] {
    const { refusals, fallback, outbox, leases } = this;
    const known = operations.map((operation) => (isLift(operation) ? fallback.lift(operation) : undefined));
    const outcomes = fallback.decide(operations);
    operations.forEach((operation, i) => {
      const { rule, amount } = operation;
      outbox.add(operation, outcomes[i], known[i] && mayHaveRun ? afterDoubt(rule, known[i]) : known[i]);
      if (rule.algorithm.isHeld && outcomes[i].verdict === 'charged') leases.grant(operation, amount);
    });
    return refusals.learn(operations, outcomes, -Infinity);
  }

  /** Each layer writes its notes on a batch that is about to leave, and listens for the reply. */
  private annotate(batch: Batch): void {
    batch.sentAt = this.clock.now();
    this.fallback.follow(batch);
    for (const cell of batch.cells) {
      const { isBilled, isHeld } = cell.operation.rule.algorithm;
      if (isBilled) this.outbox.noteBill(cell, batch);
      this.outbox.noteBacklog(cell, batch);
      if (isHeld) this.leases.noteSlots(cell, batch);
    }
  }

  private readonly sendNotes: SendNotes = async (refs, isDue = () => true) => {
    const { decider } = this;
    for (let from = 0; from < refs.length; from += ROUND) {
      const round = refs
        .slice(from, from + ROUND)
        .filter((ref) => isDue(ref) && decider.isUp(decider.partitionOf(ref)));
      await Promise.all(round.map(async (ref) => this.decide([operationOn(ref, 'check')], () => {})));
      if (from + ROUND < refs.length) await setImmediate();
    }
  };
}

/** The storage never hears of a charge that was made locally, unless it is billed. */
const correctsLocalCharge = ({ origin, rule }: Operation): boolean =>
  origin !== undefined && origin.source !== 'storage' && !rule.algorithm.isBilled;
