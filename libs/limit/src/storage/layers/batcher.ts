import { randomInt } from 'node:crypto';
import { setImmediate } from 'node:timers';
import { Warnings } from '../../log.js';
import { Batch, type Call, type Partition } from './batch.js';
import type { BatchDecider, Reply } from './batch-decider.js';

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
  /** Not a `Set`, whose discarded tables would keep finished batches alive until a full collection. */
  private readonly sent: Batch[] = [];
  private readonly warnings = new Warnings();
  private readonly writer = randomInt(1, 2 ** 48);
  private sequence = 0;
  private isFlushDue = false;

  constructor(
    private readonly decider: BatchDecider,
    /** Writes the notes of a batch that is about to leave. */
    private readonly annotate: (batch: Batch) => void,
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

  /** Resolves once the calls made so far have ended, and their callers have had a turn. */
  async idle(): Promise<void> {
    const batches = [...this.sent, ...this.ready, ...this.gathering.values()];
    await Promise.all(batches.map(({ finished }) => finished));
    await new Promise((resolve) => setImmediate(resolve));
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
      if (this.decider.isUp(batch.partition)) void this.send(batch);
      else batch.finish('unsent');
    }
  }

  private async send(batch: Batch): Promise<void> {
    this.sent.push(batch);
    let reply: Reply | 'failed' = 'stale';
    for (let sendings = 0; reply === 'stale' && sendings < MOST_SENDINGS; sendings++) {
      batch.sequence = ++this.sequence;
      this.annotate(batch);
      reply = await this.decider.decide(batch, batch.deadline).catch(() => 'failed' as const);
      for (const listener of batch.listeners.splice(0)) listener(reply === 'decided');
    }
    this.warnOfForeign(batch);
    this.sent.splice(this.sent.indexOf(batch), 1);
    batch.finish(reply === 'decided' || reply === 'split' ? reply : 'in-doubt');
    this.sendReady();
    if (this.gathering.size > 0) this.flushSoon();
  }

  private warnOfForeign({ cells }: Batch): void {
    for (const { wasForeign, operation } of cells) {
      if (!wasForeign) continue;
      const prefix = this.decider.nameOf({ rule: operation.rule, key: '' });
      this.warnings.once(`A key under ${prefix} held a foreign value, and starts afresh`);
    }
  }
}
