import { setImmediate } from 'node:timers/promises';
import type { MaybePromise } from '../../maybe-async.js';
import type { Clock } from '../../time/clock.js';
import { isLift, isQuestion, type Operation } from '../operation.js';
import type { Outcome } from '../outcome.js';
import { afterDoubt } from './backlog.js';
import type { Batch, Call, Partition } from './batch.js';
import type { BatchDecider } from './batch-decider.js';
import { Batcher, type Terms } from './batcher.js';
import type { Leases } from './leases.js';
import type { LocalFallback } from './local-fallback.js';
import type { AfterBatch } from './notes.js';
import type { Outbox } from './outbox.js';

/** Takes the outcomes, or the terms on which to send the keys again, one by one. */
type Next<T> = (outcomes: Outcome[] | Terms) => MaybePromise<T>;

/** Has the storage decide a step or, if it cannot, the local fallback. What the storage missed goes into the outbox. */
export class Failover {
  private readonly batcher: Batcher;

  constructor(
    private readonly decider: BatchDecider,
    private readonly fallback: LocalFallback,
    private readonly outbox: Outbox,
    private readonly leases: Leases,
    private readonly appClock: Clock,
  ) {
    this.batcher = new Batcher(decider, (batch) => this.annotate(batch));
  }

  /** The keys must all be in this partition. */
  run<T>(
    operations: readonly Operation[],
    partition: Partition,
    terms: Terms | undefined,
    next: Next<T>,
  ): MaybePromise<T> {
    const [first] = operations;
    if (!this.decider.isUp(partition) || correctsLocalCharge(first))
      return next(this.decideLocally(operations, false));
    if (!isQuestion(first)) {
      // An amendment must follow the key's backlog, which comes back if its batch fails.
      const carrier = this.outbox.carrierOf(first);
      if (carrier) return carrier.finished.then(() => this.run(operations, partition, terms, next));
      for (const operation of operations) if (isLift(operation)) this.fallback.liftOwn(operation);
    }
    const call: Call = { operations, outcomes: undefined };
    const batch = this.batcher.add(call, partition, terms);
    return batch.finished.then((fate) => {
      if (fate === 'decided') return next(call.outcomes!);
      if (fate === 'split' && !terms?.isAlone) return next({ isAlone: true, deadline: batch.deadline });
      return next(this.decideLocally(operations, fate === 'in-doubt'));
    });
  }

  /** Resolves once the calls made so far have ended, and their callers have had a turn. */
  async idle(): Promise<void> {
    await this.batcher.idle();
    await setImmediate();
  }

  private decideLocally(operations: readonly Operation[], mayHaveRun: boolean): Outcome[] {
    const known = operations.map((operation) =>
      isLift(operation) ? this.fallback.lift(operation) : undefined,
    );
    const outcomes = this.fallback.decide(operations);
    operations.forEach((operation, i) => {
      const { rule, amount } = operation;
      this.outbox.add(operation, outcomes[i], known[i] && mayHaveRun ? afterDoubt(rule, known[i]) : known[i]);
      if (rule.algorithm.isHeld && outcomes[i].verdict === 'charged') this.leases.grant(operation, amount);
    });
    return outcomes;
  }

  private annotate(batch: Batch): AfterBatch {
    const { fallback, outbox, leases } = this;
    const sentAt = this.appClock.now();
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
