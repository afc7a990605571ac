import { createHash } from 'node:crypto';
import type { Observable } from 'rxjs';
import type { Clock } from '../../time/clock.js';
import type { Batch, Cell } from '../layers/batch.js';
import type { BatchDecider, Reply } from '../layers/batch-decider.js';
import type { KeyRef } from '../operation.js';
import type { StorageChange } from '../storage-backend.js';
import { wellFormed } from '../stored-key.js';
import type { BackendLink } from './backend-link.js';
import { BilledValue } from './billed-value.js';
import { SlotsValue } from './slots-value.js';
import { StoredValue } from './stored-value.js';
import { TEST_SLACK_MS } from './value-layout.js';

const LONGEST_NAME = 255;
const NEEDS_ESCAPE = /[^!-$&-~]+/g;
/** As on Redis: how long a batch may wait its turn, however steadily the backend answers those before it. */
const TIMEOUTS_PER_CALL = 7;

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
    private readonly link: BackendLink,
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
    const cells = new Map(batch.cells.map((cell) => [this.nameOf(cell.operation), cell]));
    const keys = [...cells.keys()].sort();
    let isStale = false;

    const change: StorageChange = (found, backendNow) => {
      const now = this.testClock?.now() ?? backendNow;
      const values = new Map<Cell, StoredValue>();
      keys.forEach((key, index) => {
        const cell = cells.get(key)!;
        values.set(cell, new (valueTypeOf(cell))(cell, batch, found[index] ?? undefined, now));
      });
      isStale = ![...values.values()].every((value) => value.applyNotes());
      if (isStale) return [];
      batch.replay(now, (cell, operation) => values.get(cell)!.decided(operation));
      const keptFrom = backendNow + (this.testClock ? TEST_SLACK_MS : 0);
      return [...values.values()]
        .map((value, index) => value.save(keys[index], keptFrom))
        .filter((write) => !!write);
    };

    await this.link.update(keys, change, deadline);
    return isStale ? 'stale' : 'decided';
  }
}
