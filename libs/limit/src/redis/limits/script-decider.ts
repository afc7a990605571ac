import type { Observable } from 'rxjs';
import type { BatchDecider, Reply } from '../../storage/layers/batch-decider.js';
import { type Batch, isAlike, type Partition } from '../../storage/layers/batch.js';
import { isLift, type KeyRef, type Operation } from '../../storage/operation.js';
import { wellFormed } from '../../storage/stored-key.js';
import type { Clock } from '../../time/clock.js';
import type { Connection } from '../connection/connection.js';
import type { RedisError } from '../connection/redis-error.js';
import { deadlineOf } from '../connection/timing.js';
import { actionText, DECIDE } from './decide-script.js';
import { noteText, readState } from './value-formats.js';

const NEEDS_CARE = /[%{}\ud800-\udfff]/;

/** The place of an operation, from 1, in a list that holds only one of each kind. */
function placeIn(actions: Operation[], operation: Operation): number {
  for (let i = actions.length - 1; i >= 0; i--) if (isAlike(actions[i], operation)) return i + 1;
  return actions.push(operation);
}

/** Decides a batch in Redis, as one run of the script. */
export class ScriptDecider implements BatchDecider {
  /** Keeps one script short. */
  readonly mostCalls = 128;
  readonly mostBatches = Infinity;
  readonly clock: Clock;
  readonly changed$: Observable<unknown>;
  /** The script names a key here when it frees a slot for which another replica waits. */
  private readonly channel: string;
  /** By how much Redis's clock was ahead in its last reply, at least. */
  private skewMs = 0;
  /** Batches that have come back stale. Redis answers, so a second delay is only its queue. */
  private readonly resent = new WeakSet<Batch>();

  constructor(
    private readonly connection: Connection,
    private readonly testClock: Clock | undefined,
  ) {
    this.clock = connection.clock;
    this.changed$ = connection.changed$;
    this.channel = `${connection.prefix}slots`;
  }

  get isAllUp(): boolean {
    return !this.connection.outage;
  }

  /** Braces are escaped, so that no client can pick its key's slot in a Cluster. */
  nameOf({ rule, key }: KeyRef): string {
    const text = NEEDS_CARE.test(key) ? wellFormed(key).replace(/[%{}]/g, encodeURIComponent) : key;
    return `${this.connection.prefix}${rule.id}:${text}`;
  }

  partitionOf(ref: KeyRef): Partition {
    return this.connection.isCluster ? this.connection.slotOf(this.nameOf(ref)) : 0;
  }

  isUp(slot: Partition): boolean {
    return this.connection.isSlotUp(slot);
  }

  deadline(): number {
    return deadlineOf(this.connection);
  }

  decide(batch: Batch, deadline: number): Promise<Reply> {
    const keys = batch.cells.map(({ operation }) => this.nameOf(operation));
    const call = { script: DECIDE, keys, args: this.argumentsFor(batch), isSplittable: keys.length > 1 };
    return this.connection.decide(call, deadline).then(
      (reply) => this.read(reply as Buffer, batch),
      (error: RedisError) => (call.isSplittable && error.isAboutSlots ? 'split' : Promise.reject(error)),
    );
  }

  watchFreed(listener: (name?: string) => void): void {
    this.connection.pubSub.subscribe([this.channel], {
      message: (_channel, name) => listener(name),
      changed: () => listener(),
    });
  }

  private argumentsFor(batch: Batch): string[] {
    const actions: Operation[] = [];
    let steps = '';
    for (const { cells, calls } of batch.steps) {
      steps += `,${calls.length},${cells.length}`;
      for (let i = 0; i < cells.length; i++)
        steps += `,${cells[i].index + 1},${placeIn(actions, calls[0].operations[i])}`;
    }
    let notes = '';
    for (const cell of batch.cells) {
      const note = noteText(cell);
      if (note) notes += `,[${cell.index + 1},${placeIn(actions, cell.operation)},${note}]`;
    }
    const imposed = this.testClock?.now();
    const now = imposed ?? this.clock.now() + this.skewMs;
    // A lift that the network holds back must not undo what came after. The outbox sends it again, with its time.
    const staleAfter = actions.some(isLift) && !this.resent.has(batch) && now + this.connection.timeoutMs;
    let input = `[${imposed ?? false},${staleAfter},${actions.length}`;
    for (const action of actions) input += actionText(action, now);
    input += `${steps}]`;
    return notes
      ? [input, `[${batch.writer},${batch.sequence},${JSON.stringify(this.channel)}${notes}]`]
      : [input];
  }

  private read(reply: Buffer, batch: Batch): Reply {
    const bytes = new DataView(reply.buffer, reply.byteOffset, reply.length);
    const now = bytes.getFloat64(0, true);
    this.skewMs = now - this.clock.now();
    let offset = 8;
    if (offset === reply.length) {
      this.resent.add(batch);
      return 'stale';
    }
    for (const cell of batch.cells) offset = readState(bytes, offset, cell);
    for (; offset < reply.length; offset += 8)
      batch.cells[bytes.getFloat64(offset, true) - 1].wasForeign = true;
    batch.replay(now);
    return 'decided';
  }
}
