import type { Observable } from 'rxjs';
import type { Clock } from '../../time/clock.js';
import type { KeyRef } from '../operation.js';
import type { Batch, Partition } from './batch.js';

/**
 * What a storage says to a batch.
 * - `decided`: its calls have their outcomes.
 * - `stale`: it was overtaken or made for another time, and is to be sent afresh.
 * - `split`: its keys cannot share a step just now, and are to be sent one by one.
 */
export type Reply = 'decided' | 'stale' | 'split';

/** All that the layers need of a shared storage: it decides a batch, or fails. */
export interface BatchDecider {
  /** Real time, whatever the app's clock. */
  readonly clock: Clock;
  /** Some partition may have gone down or come up. */
  readonly changed$: Observable<unknown>;
  readonly isAllUp: boolean;
  /** In one batch. */
  readonly mostCalls: number;
  /** That await their replies at once. */
  readonly mostBatches: number;
  /** The key under which it is stored. */
  nameOf(ref: KeyRef): string;
  partitionOf(ref: KeyRef): Partition;
  isUp(partition: Partition): boolean;
  /** When a batch that is ready now is given up, on `clock`. */
  deadline(): number;
  /** Applies the cells' notes, and then the calls, as one step. After a rejection the batch may have run, or may yet. */
  decide(batch: Batch, deadline: number): Promise<Reply>;
  /** Tells the name of a key whose slot another replica has freed, or no name if some may have been missed. */
  watchFreed?(listener: (name?: string) => void): void;
}
