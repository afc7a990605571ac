import { createHash } from 'node:crypto';
import type { Observable } from 'rxjs';
import type { Clock } from '../../time/clock.js';
import type { Batch, Cell } from '../layers/batch.js';
import type { BatchDecider, Reply } from '../layers/batch-decider.js';
import type { KeyRef } from '../operation.js';
import type { StorageChange, StorageWrite } from '../storage-backend.js';
import { wellFormed } from '../stored-key.js';
import { BilledValue } from './billed-value.js';
import { SlotsValue } from './slots-value.js';
import { StoredValue } from './stored-value.js';
import { TEST_SLACK_MS } from './value-layout.js';

const LONGEST_NAME = 255;
const NEEDS_ESCAPE = /[^!-$&-~]+/g;
/** As on Redis: how long a batch may wait its turn, however steadily the backend answers those before it. */
const TIMEOUTS_PER_CALL = 7;

/** A backend, with its time limits and outages seen to. */
export interface Link {
  /** Real time, whatever the app's clock. */
  readonly clock: Clock;
  readonly timeoutMs: number;
  /** Begins every key. */
  readonly prefix: string;
  readonly isUp: boolean;
  readonly changed$: Observable<unknown>;
  /** Rejects on any failure, and at once in an outage. */
  update(keys: readonly string[], change: StorageChange, deadline: number): Promise<void>;
}

const valueTypeOf = ({ bill, slots }: Cell): typeof StoredValue =>
  bill ? BilledValue : slots ? SlotsValue : StoredValue;

/** Decides a batch in this process, inside one update of a backend. */
export class UpdateDecider implements BatchDecider {
  readonly mostCalls = 512;
  /** A second one would wait for the locks of the first. The calls that come meanwhile make the next batch fuller. */
  readonly mostBatches = 1;
  readonly clock: Clock;
  readonly changed$: Observable<unknown>;

  /** `testClock` takes the place of the backend's time. */
  constructor(
    private readonly link: Link,
    private readonly testClock?: Clock,
  ) {
    this.clock = link.clock;
    this.changed$ = link.changed$;
  }

  get isAllUp(): boolean {
    return this.link.isUp;
  }

  nameOf({ rule, key }: KeyRef): string {
    const name = `${this.link.prefix}${rule.id}:${wellFormed(key).replace(NEEDS_ESCAPE, encodeURIComponent)}`;
    if (name.length < LONGEST_NAME) return name;
    // Only these names have the full length.
    const digest = createHash('sha256').update(name).digest('hex');
    return name.slice(0, LONGEST_NAME - digest.length) + digest;
  }

  partitionOf(): number {
    return 0;
  }

  isUp(): boolean {
    return this.link.isUp;
  }

  deadline(): number {
    return this.clock.now() + TIMEOUTS_PER_CALL * this.link.timeoutMs;
  }

  async decide(batch: Batch, deadline: number): Promise<Reply> {
    const named = batch.cells.map((cell) => ({ cell, key: this.nameOf(cell.operation) }));
    named.sort((a, b) => (a.key < b.key ? -1 : 1));
    let reply: Reply | undefined;

    const change: StorageChange = (found, backendNow) => {
      const now = this.testClock?.now() ?? backendNow;
      const values: StoredValue[] = [];
      named.forEach(({ cell }, i) => {
        values[cell.index] = new (valueTypeOf(cell))(cell, batch, found[i] ?? undefined, now);
      });
      reply = values.every((value) => value.applyNotes()) ? 'decided' : 'stale';
      if (reply === 'stale') return [];
      batch.replay(now, (cell, operation) => values[cell.index].decided(operation));
      const keptFrom = backendNow + (this.testClock ? TEST_SLACK_MS : 0);
      const writes: StorageWrite[] = [];
      named.forEach(({ cell, key }, i) => {
        const { value, keptForMs } = values[cell.index].save();
        const expiresAt = Math.ceil(keptFrom + keptForMs);
        if (value && keptForMs > 0) writes.push({ key, value, expiresAt });
        else if (found[i]) writes.push({ key, value: undefined, expiresAt });
      });
      return writes;
    };

    await this.link.update(
      named.map(({ key }) => key),
      change,
      deadline,
    );
    return reply ?? Promise.reject(new Error('The backend did not call change'));
  }
}
