import type { LimitStore } from '../../storage/limit-store.js';
import { isRelease, type KeyRef, type Operation, operationOn } from '../../storage/operation.js';
import type { Outcome } from '../../storage/outcome.js';
import type { Rule } from '../../storage/rule.js';
import type { Clock } from '../../time/clock.js';
import type { Timer } from '../../time/timer-heap.js';
import type { Connection } from '../connection/connection.js';
import { type Batch, Call, type Cell } from './batch.js';
import { type BatchOwner, Dispatcher } from './dispatcher.js';
import { HeldSlots } from './held-slots.js';
import { LocalFallback } from './local-fallback.js';
import type { Note } from './note.js';
import { type Pending, PendingAmendments } from './pending-amendments.js';
import { RefusalCache } from './refusal-cache.js';
import { SlotHints } from './slot-hints.js';
import { NOTHING_TO_ADD, UsageJournal } from './usage-journal.js';

const CATCH_UP_MS = 1000;
/** Keys for one round of catching up, so that the backlog does not crowd out the requests. */
const CATCH_UP_KEYS = 2000;

/** Keeps limits in Redis, decides locally while it is unavailable, and then tells it what it has missed. */
export class RedisLimitStore implements LimitStore, BatchOwner {
  readonly isShared = true;
  private readonly dispatcher: Dispatcher;
  private readonly refusals: RefusalCache;
  private readonly fallback: LocalFallback;
  private readonly slots: HeldSlots;
  private readonly hints: SlotHints;
  private readonly amendments: PendingAmendments;
  private readonly journal = new UsageJournal();
  private timer?: Timer;

  constructor(
    private readonly connection: Connection,
    appClock: Clock,
    testClock: Clock | undefined,
  ) {
    this.dispatcher = new Dispatcher(connection, this, testClock);
    const { clock } = this.dispatcher;
    this.refusals = new RefusalCache(clock);
    this.slots = new HeldSlots(clock, (refs) => refs.forEach((ref) => void this.touch(ref)));
    this.hints = new SlotHints(connection);
    this.fallback = new LocalFallback(appClock, (ref) => this.slots.countOf(ref));
    this.amendments = new PendingAmendments(appClock);
    connection.changed$.subscribe(() => {
      this.refusals.clear();
      // Every failed attempt to connect is a change. The timers serve a Cluster's other masters meanwhile.
      if (connection.outage) return;
      this.slots.renew();
      this.catchUp(CATCH_UP_KEYS);
    });
  }

  run<T>(operations: readonly Operation[], next: (outcomes: Outcome[]) => T | Promise<T>): T | Promise<T> {
    if (operations[0].kind !== 'take') operations = operations.map((operation) => this.prepare(operation));
    if (operations.length > 1 && this.connection.isCluster) return this.runBySlot(operations, next);
    const call = new Call(operations);
    const pending = this.submit(call);
    return pending ? pending.then(() => next(call.outcomes)) : next(call.outcomes);
  }

  takeNow(rule: Rule, key: string, amount: number, mayWait: boolean): Outcome | undefined {
    return mayWait ? undefined : this.refusals.recallAlone(rule, key, amount);
  }

  watchSlots(ref: KeyRef, onFreed: () => void): () => void {
    return this.hints.watch(ref, onFreed);
  }

  noteOn(cell: Cell, sequence: number): Note {
    const { operation } = cell;
    if (!operation.rule.periods) return this.slots.noteOn(cell);
    // A note comes before the steps, so a reset among them would wipe out the usage that followed it.
    return this.amendments.hasReset(operation) ? NOTHING_TO_ADD : this.journal.noteOn(operation, sequence);
  }

  answered(batch: Batch, sentAt: number): void {
    this.refusals.learn(batch.calls, sentAt);
    this.fallback.remember(batch.cells);
    for (const { operation } of batch.noted) {
      const isCaughtUp =
        operation.rule.periods && !this.journal.has(operation) && !this.amendments.get(operation);
      if (isCaughtUp) this.fallback.forget(operation);
    }
  }

  failed(calls: readonly Call[], doubt: number | undefined): void {
    this.refusals.forget(calls);
    for (const call of calls) {
      if (call.isCatchUp) call.outcomes = [];
      else this.decideLocally(call, doubt);
    }
    this.catchUpLater();
  }

  /** Sends what Redis has yet to hear. `finishClosing` is for when the answers are in. */
  close(): void {
    this.slots.releaseAll();
    this.catchUp(Infinity);
    this.dispatcher.flush();
    this.fallback.stop();
    this.connection.clock.clearTimer(this.timer);
  }

  finishClosing(): void {
    this.journal.warnOfLoss();
    this.amendments.warnOfLoss();
  }

  /** Does what an amendment means for this process. A release reaches Redis in its key's note. */
  private prepare(operation: Operation): Operation {
    if (operation.kind === 'reset' || operation.kind === 'unblock') this.fallback.lift(operation);
    if (!isRelease(operation)) return operation;
    this.slots.release(operation, -operation.amount);
    this.hints.freedHere(operation);
    return operationOn(operation, 'check');
  }

  private runBySlot<T>(
    operations: readonly Operation[],
    next: (outcomes: Outcome[]) => T | Promise<T>,
  ): T | Promise<T> {
    const slots = operations.map((operation) => this.dispatcher.slotOf(operation));
    const calls = new Map(
      slots.map((slot) => [slot, new Call(operations.filter((_, i) => slots[i] === slot))]),
    );
    const pending = [...calls.values()].flatMap((call) => this.submit(call) ?? []);
    const finish = (): T | Promise<T> =>
      next(
        operations.map((operation, i) => {
          const call = calls.get(slots[i])!;
          return call.outcomes[call.operations.indexOf(operation)];
        }),
      );
    return pending.length > 0 ? Promise.all(pending).then(finish) : finish();
  }

  /** Gives a promise if the outcomes are not there yet. */
  private submit(call: Call): Promise<void> | undefined {
    const { operations } = call;
    const slot = this.dispatcher.slotOf(operations[0]);
    if (!this.connection.isSlotUp(slot) || correctsLocalCharge(operations[0]))
      return this.decideLocally(call, undefined);
    if (this.amendments.size > 0)
      for (const operation of operations) this.sendAmendments(this.amendments.get(operation));
    const refused = this.refusals.recall(operations);
    if (!refused) return this.dispatcher.enqueue(call, slot);
    call.outcomes = refused;
    return undefined;
  }

  private decideLocally(call: Call, doubt: number | undefined): undefined {
    call.outcomes = this.fallback.decide(call.operations);
    call.operations.forEach((operation, i) => {
      const outcome = call.outcomes[i];
      this.amendments.add(operation, outcome);
      // Whatever the batch in doubt has charged, a reset that is yet to be sent will wipe out.
      if (operation.rule.periods)
        this.journal.add(operation, outcome, this.amendments.hasReset(operation) ? undefined : doubt);
      else if (operation.rule.algorithm.kind === 'slots' && outcome.verdict === 'charged')
        this.slots.grant(operation, operation.amount);
    });
    this.catchUpLater();
  }

  /** Gets a key into a batch, for the sake of its note. */
  private touch(ref: KeyRef): Promise<void> | undefined {
    return this.sendIfUp(operationOn(ref, 'check'))?.finished;
  }

  private sendIfUp(operation: Operation): { call: Call; finished: Promise<void> } | undefined {
    const slot = this.dispatcher.slotOf(operation);
    if (!this.connection.isSlotUp(slot)) return undefined;
    const call = new Call([operation], true);
    this.refusals.recall(call.operations);
    return { call, finished: this.dispatcher.enqueue(call, slot) };
  }

  private sendAmendments(pending: Pending | undefined): void {
    if (!pending || pending.isOnItsWay) return;
    const sent = this.amendments.operationsOf(pending).flatMap((operation) => this.sendIfUp(operation) ?? []);
    if (sent.length === 0) return;
    pending.isOnItsWay = true;
    void Promise.all(sent.map(({ finished }) => finished)).then(() => {
      pending.isOnItsWay = false;
      const hasArrived = sent.every(({ call }) => call.outcomes[0] !== undefined);
      if (hasArrived && this.amendments.remove(pending)) this.fallback.forgetBlock(pending);
    });
  }

  private catchUp(mostKeys: number): void {
    this.amendments.dropExpired();
    for (const pending of this.amendments.all()) this.sendAmendments(pending);
    const sent: Promise<void>[] = [];
    for (const ref of this.journal.keys()) {
      const finished = sent.length < mostKeys ? this.touch(ref) : undefined;
      if (finished) sent.push(finished);
    }
    const { size } = this.journal;
    if (sent.length === mostKeys)
      void Promise.all(sent).then(() => this.journal.size < size && this.catchUp(mostKeys));
    this.catchUpLater();
  }

  private catchUpLater(): void {
    const { clock, isClosed } = this.connection;
    if (this.timer || isClosed || this.amendments.size + this.journal.size === 0) return;
    this.timer = clock.setTimer(clock.now() + CATCH_UP_MS, () => {
      this.timer = undefined;
      this.catchUp(CATCH_UP_KEYS);
    });
  }
}

/** Redis never hears of a charge that was made locally, except on a calendar window. */
const correctsLocalCharge = ({ origin, rule }: Operation): boolean =>
  origin !== undefined && origin.source !== 'storage' && !rule.periods;
