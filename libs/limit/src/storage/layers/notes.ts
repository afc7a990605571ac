// What a process tells the storage of one key, ahead of a batch's calls. Times are on the storage's clock.
import type { KeyRef } from '../operation.js';

/** What was done to a key without the storage. A lift undoes only what came before it. */
export interface LateAmendments {
  /** Of the latest `reset`. */
  readonly resetAt: number | undefined;
  /** Of the latest `reset` or `unblock`. */
  readonly liftedAt: number | undefined;
  /** If the storage never told of the key, those may be on a clock that is ahead. This is that clock's time now. */
  readonly reckonedNow: number | undefined;
  /** What is sure to have come before the lift, for a key that has been written since. */
  readonly known: {
    /** What is left by now of the numbers that were heard at `at`. */
    readonly spent: number;
    readonly extra: number;
    readonly at: number;
    readonly blockedUntil: number;
  };
  /** What is left of a block that followed the lift. */
  readonly blockMs: number;
}

/** The batches of one writer with these sequence numbers, and all between. */
export interface SequenceRange {
  readonly from: number;
  readonly to: number;
}

/**
 * Keeps a billed count exact. The storage keeps what each batch charged until its writer has heard the reply, and
 * refuses a batch that is older than one it has had. So a batch in doubt can be undone, whether it ran or not.
 */
export interface BillNote {
  /** The writer has done with its batches before this one. */
  readonly oldestOpen: number;
  /** Batches whose calls were decided elsewhere in the end. */
  readonly voided: readonly SequenceRange[];
  /** What was admitted without the storage. */
  readonly usage: readonly { readonly amount: number; readonly chargedAt: number }[];
}

/** This process's own count of its slots. It renews the lease, and mends what an outage or a lost reply left wrong. */
export interface SlotsNote {
  /** Since the last note. */
  readonly released: number;
  readonly least: number;
  /** If every take that awaits its answer was granted. */
  readonly most: number;
}

/** A replica's place among those that wait for a slot lasts this long, unless it asks again. */
export const WAITING_MARK_MS = 750;

/** Gets keys into batches at a pace, for the sake of their notes: each if it is due when its round comes. */
export type SendNotes = <T extends KeyRef>(refs: T[], isDue?: (ref: T) => boolean) => Promise<void>;
