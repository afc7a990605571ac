import { setImmediate } from 'node:timers/promises';
import { after, type MaybePromise } from '../../maybe-async.js';
import { isLift, isQuestion, type Operation } from '../operation.js';
import type { Outcome } from '../outcome.js';
import { afterDoubt } from './backlog.js';
import { type Batch, Call, type Partition } from './batch.js';
import type { BatchDecider } from './batch-decider.js';
import { Batcher, type Terms } from './batcher.js';
import type { Leases } from './leases.js';
import type { LocalFallback } from './local-fallback.js';
import type { AfterBatch } from './notes.js';
import type { Outbox } from './outbox.js';
import type { RefusalCache } from './refusal-cache.js';

/** What a step's way to the storage keeps up to date. */
export interface Records {
  readonly refusals: RefusalCache;
  readonly fallback: LocalFallback;
  readonly outbox: Outbox;
  readonly leases: Leases;
}

/** Has the storage decide a step or, if it cannot, the local fallback. What the storage missed goes into the outbox. */
export class Failover {
  private readonly batcher: Batcher;

  constructor(
    private readonly decider: BatchDecider,
    private readonly records: Records,
    /** For a step whose keys the storage wants one by one. */
    private readonly runApart: (operations: readonly Operation[], terms: Terms) => MaybePromise<Outcome[]>,
  ) {
    this.batcher = new Batcher(decider, (batch) => this.annotate(batch));
  }

  /** The keys must all be in this partition. */
  run<T>(
    operations: readonly Operation[],
    partition: Partition,
    terms: Terms | undefined,
    next: (outcomes: Outcome[]) => MaybePromise<T>,
  ): MaybePromise<T> {
    const first = operations[0];
    if (!this.decider.isUp(partition) || correctsLocalCharge(first))
      return next(this.decideLocally(operations, false));
    if (!isQuestion(first)) {
      const { outbox, fallback } = this.records;
      // An amendment must follow the key's backlog, which comes back if its batch fails.
      const carrier = outbox.carrierOf(first);
      if (carrier) return carrier.finished.then(() => this.run(operations, partition, terms, next));
      for (const operation of operations) if (isLift(operation)) fallback.liftOwn(operation);
    }
    const call = new Call(operations);
    const batch = this.batcher.add(call, partition, terms);
    return batch.finished.then((fate) => {
      if (fate === 'split' && !terms?.isAlone)
        return after(this.runApart(operations, { isAlone: true, deadline: batch.deadline }), next);
      if (fate !== 'decided') return next(this.decideLocally(operations, fate === 'in-doubt'));
      this.records.refusals.learn(operations, call.outcomes, batch.sentAt);
      return next(call.outcomes);
    });
  }

  /** Resolves once the calls made so far have ended, and their callers have had a turn. */
  async idle(): Promise<void> {
    await this.batcher.idle();
    await setImmediate();
  }

  private decideLocally(operations: readonly Operation[], mayHaveRun: boolean): Outcome[] {
    const { refusals, fallback, outbox, leases } = this.records;
    refusals.forget(operations);
    const known = operations.map((operation) => (isLift(operation) ? fallback.lift(operation) : undefined));
    const outcomes = fallback.decide(operations);
    operations.forEach((operation, i) => {
      const { rule, amount } = operation;
      outbox.add(operation, outcomes[i], known[i] && mayHaveRun ? afterDoubt(rule, known[i]) : known[i]);
      if (rule.algorithm.isHeld && outcomes[i].verdict === 'charged') leases.grant(operation, amount);
    });
    return outcomes;
  }

  private annotate(batch: Batch): AfterBatch {
    const { refusals, fallback, outbox, leases } = this.records;
    batch.sentAt = refusals.clock.now();
    const sentAt = fallback.clock.now();
    const now = fallback.storageTimeAt(sentAt);
    const listeners: AfterBatch[] = [];
    for (const cell of batch.cells) {
      const afterOutbox = outbox.annotate(cell, batch, now);
      if (afterOutbox) listeners.push(afterOutbox);
      if (cell.operation.rule.algorithm.isHeld) listeners.push(leases.annotate(cell));
    }
    return (hasRun) => {
      if (hasRun) fallback.remember(batch.cells, sentAt);
      for (const listener of listeners) listener(hasRun);
    };
  }
}

/** The storage never hears of a charge that was made locally, unless it is billed. */
const correctsLocalCharge = ({ origin, rule }: Operation): boolean =>
  origin !== undefined && origin.source !== 'storage' && !rule.algorithm.isBilled;
