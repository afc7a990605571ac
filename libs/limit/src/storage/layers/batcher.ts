import { randomInt } from 'node:crypto';
import { setImmediate } from 'node:timers';
import { Warnings } from '../../log.js';
import { Batch, type Call, type Partition } from './batch.js';
import type { BatchDecider, Reply } from './batch-decider.js';
import type { AfterBatch } from './notes.js';

const MOST_SENDINGS = 3;

/** For a call that is part of a longer errand. */
export interface Terms {
  /** Whether it shares a batch only with calls on its key. */
  readonly isAlone: boolean;
  readonly deadline: number;
}

/** Gathers the calls of one turn of the event loop into a batch for each partition, and gets those decided. */
export class Batcher {
  private readonly gathering = new Map<Partition, Batch>();
  /** In order, those that wait for the storage to take another. */
  private readonly ready: Batch[] = [];
  private readonly sent: Batch[] = [];
  private readonly warnings = new Warnings();
  private readonly writer = randomInt(1, 2 ** 48);
  private sequence = 0;
  private isFlushDue = false;

  constructor(
    private readonly decider: BatchDecider,
    /** Writes the notes of a batch that is about to leave. */
    private readonly annotate: (batch: Batch) => AfterBatch,
  ) {}

  /** The call's keys must all be in this partition. */
  add(call: Call, partition: Partition, terms?: Terms): Batch {
    const group = terms?.isAlone ? this.decider.nameOf(call.operations[0]) : partition;
    let batch = this.gathering.get(group);
    if (!batch) this.gathering.set(group, (batch = new Batch(this.writer, partition)));
    batch.add(call);
    if (terms) batch.deadline = Math.min(batch.deadline, terms.deadline);
    // A full batch leaves at once, so that the storage works while Node gathers the next.
    if (batch.size >= this.decider.mostCalls) this.seal(group, batch);
    else this.flushSoon();
    return batch;
  }

  /** Resolves once the calls made so far have ended. */
  async idle(): Promise<void> {
    const batches = [...this.sent, ...this.ready, ...this.gathering.values()];
    await Promise.all(batches.map(({ finished }) => finished));
  }

  private get isBusy(): boolean {
    return this.sent.length >= this.decider.mostBatches;
  }

  private flushSoon(): void {
    if (this.isFlushDue) return;
    this.isFlushDue = true;
    setImmediate(this.flush);
  }

  /** While the storage is busy, a batch goes on gathering. */
  private readonly flush = (): void => {
    this.isFlushDue = false;
    for (const [group, batch] of this.gathering) if (!this.isBusy) this.seal(group, batch);
  };

  private seal(group: Partition, batch: Batch): void {
    this.gathering.delete(group);
    batch.deadline = Math.min(batch.deadline, this.decider.deadline());
    this.ready.push(batch);
    this.sendReady();
  }

  private sendReady(): void {
    while (this.ready.length > 0 && !this.isBusy) {
      const batch = this.ready.shift()!;
      if (this.decider.isUp(batch.partition)) this.send(batch, 1);
      else batch.finish('unsent');
    }
  }

  private send(batch: Batch, sending: number): void {
    if (sending === 1) this.sent.push(batch);
    batch.sequence = ++this.sequence;
    const afterBatch = this.annotate(batch);
    const end = (reply: Reply | undefined): void => {
      afterBatch(reply === 'decided');
      if (reply === 'stale' && sending < MOST_SENDINGS) return this.send(batch, sending + 1);
      this.warnOfForeign(batch);
      this.sent.splice(this.sent.indexOf(batch), 1);
      batch.finish(reply === 'decided' || reply === 'split' ? reply : 'in-doubt');
      this.sendReady();
      if (this.gathering.size > 0) this.flushSoon();
    };
    this.decider.decide(batch, batch.deadline).then(end, () => end(undefined));
  }

  private warnOfForeign({ cells }: Batch): void {
    for (const { wasForeign, operation } of cells) {
      if (!wasForeign) continue;
      const prefix = this.decider.nameOf({ rule: operation.rule, key: '' });
      this.warnings.once(`A key under ${prefix} held a foreign value, and starts afresh`);
    }
  }
}
