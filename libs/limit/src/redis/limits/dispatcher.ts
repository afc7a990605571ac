import { randomInt } from 'node:crypto';
import { setImmediate } from 'node:timers';
import { Warnings } from '../../log.js';
import { KeyMap } from '../../storage/key-map.js';
import type { KeyRef } from '../../storage/operation.js';
import type { Clock } from '../../time/clock.js';
import type { Connection } from '../connection/connection.js';
import type { RedisError } from '../connection/redis-error.js';
import { NOT_SENT } from '../connection/script.js';
import { deadlineOf } from '../connection/timing.js';
import { redisKey } from '../keys.js';
import { Batch, Call, type Cell } from './batch.js';
import type { Fate, Note } from './note.js';
import { slotsChannel } from './slot-hints.js';

/** Keeps one script short. A full batch leaves at once, so that Redis works while Node gathers the next. */
const MOST_CALLS = 128;
const MOST_SENDINGS = 3;

/** Whoever the batches are sent for. */
export interface BatchOwner {
  noteOn(cell: Cell, sequence: number): Note;
  /** Redis decided it no sooner than `sentAt`, on the dispatcher's clock. */
  answered(batch: Batch, sentAt: number): void;
  /** Must fill in the outcomes. `doubt` is the batch's sequence number if Redis may have run it all the same. */
  failed(calls: readonly Call[], doubt: number | undefined): void;
}

/** Gets calls decided in Redis: those of one turn of the event loop together, in a batch for each hash slot. */
export class Dispatcher {
  readonly clock: Clock;
  private readonly batches = new Map<number, Batch>();
  private readonly warnings = new Warnings();
  /** Tells this process's part of a value from the others'. */
  private readonly writer = randomInt(1, 2 ** 48);
  private sequence = 0;
  /** By how much Redis's clock was ahead in its last reply, at least. */
  private skewMs = 0;
  private isFlushDue = false;

  constructor(
    private readonly connection: Connection,
    private readonly owner: BatchOwner,
    private readonly testClock: Clock | undefined,
  ) {
    this.clock = testClock ?? connection.clock;
  }

  slotOf(ref: KeyRef): number {
    const { connection } = this;
    return connection.isCluster ? connection.slotOf(redisKey(connection.prefix, ref)) : 0;
  }

  /** The call's keys must all be in this slot. Its outcomes are there once the promise resolves. */
  enqueue(call: Call, slot: number): Promise<void> {
    let batch = this.batches.get(slot);
    if (!batch) this.batches.set(slot, (batch = new Batch(this.connection.prefix)));
    batch.add(call);
    if (batch.calls.length >= MOST_CALLS) {
      this.batches.delete(slot);
      this.send(batch);
    } else if (!this.isFlushDue) {
      this.isFlushDue = true;
      setImmediate(this.flush);
    }
    return batch.finished;
  }

  readonly flush = (): void => {
    this.isFlushDue = false;
    for (const [slot, batch] of this.batches) {
      this.batches.delete(slot);
      this.send(batch);
    }
  };

  /** Its callers have one deadline, however often it is sent. */
  private send(batch: Batch, deadline = deadlineOf(this.connection), sending = 1): void {
    const { connection, owner, writer } = this;
    const sentAt = this.clock.now();
    const sequence = ++this.sequence;
    const notes = batch.noted.map((cell) => owner.noteOn(cell, sequence));
    const finishNotes = (fate: Fate): void => notes.forEach((note) => note.finish(fate));
    const fail = (doubt?: number): void => {
      owner.failed(batch.calls, doubt);
      batch.finish();
    };
    const sendAfresh = (): void => {
      finishNotes('did-not-run');
      if (sending < MOST_SENDINGS) this.send(batch, deadline, sending + 1);
      else fail();
    };
    const head = notes.length > 0 ? [writer, sequence, slotsChannel(connection)] : undefined;
    const call = batch.toCall(
      sentAt + this.skewMs,
      !!this.testClock,
      head && { head, numbers: notes.map(({ numbers }) => numbers) },
    );

    connection.decide(call, deadline).then(
      (answer) => {
        if (answer === NOT_SENT) return sendAfresh();
        const reply = answer as Buffer;
        if (!this.testClock) this.skewMs = reply.readDoubleLE(0) - this.clock.now();
        // A calendar window has turned on the way, or Redis's clock is not where it was thought to be.
        if (reply.length === 8) return sendAfresh();
        for (const { id } of batch.replay(reply))
          this.warnings.once(
            `A key under ${connection.prefix}${id}: held a foreign value, and starts afresh`,
          );
        finishNotes('ran');
        owner.answered(batch, sentAt);
        batch.finish();
      },
      (error: RedisError) => {
        finishNotes(error.isTurnedAway ? 'did-not-run' : 'in-doubt');
        if (call.isSplittable && error.isAboutSlots) void this.sendKeyByKey(batch, deadline);
        else fail(error.reply ? undefined : sequence);
      },
    );
  }

  /** While a hash slot moves, Redis runs only scripts of one key. */
  private async sendKeyByKey(whole: Batch, deadline: number): Promise<void> {
    const batches = new KeyMap<Batch>();
    const parts = whole.calls.map(({ operations, isCatchUp }) =>
      operations.map((operation) => {
        const [batch, part] = [
          batches.get(operation) ?? new Batch(this.connection.prefix),
          new Call([operation], isCatchUp),
        ];
        batches.set(operation, batch);
        batch.add(part);
        return part;
      }),
    );
    await Promise.all(batches.values().map((batch) => (this.send(batch, deadline), batch.finished)));
    whole.calls.forEach((call, i) => (call.outcomes = parts[i].map(({ outcomes }) => outcomes[0])));
    whole.finish();
  }
}
