import type { Period } from './key-state.js';

/** What one key of a calendar window used in one period, while the storage was unavailable. */
export interface UnsentUsage {
  /** The limit's. */
  name: string;
  /** As it is stored: a key of over 128 bytes, or one that begins with `#`, is `#` and its SHA-256. */
  key: string;
  /** Permits. Negative for a refund of what the storage had charged. */
  amount: number;
  period: Period;
  /** Whether a reply was lost, so that the storage may have some of it after all. */
  isInDoubt: boolean;
}

/** Usage that the storage will never get, for the app to keep elsewhere. */
export interface UnsentEvent {
  /** Epoch milliseconds. */
  at: number;
  usage: UnsentUsage[];
}
