import type { Operation } from './operation.js';

/** Holds the state of limits' keys. */
export interface LimitStore {
  /** Decides the operations as one step. Never throws or rejects: it marks them `failed` instead. */
  run(operations: readonly Operation[]): Promise<void> | undefined;
}
