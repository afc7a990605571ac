import type { Clock } from '../time/clock.js';
import type { LimitStorage } from './limit-storage.js';

// Apps may share a storage: the first to start opens it, and the last to stop closes it.

const uses = new WeakMap<LimitStorage, { users: number; readonly opening: Promise<void> | undefined }>();

/** Gives a promise if the storage has to connect. */
export function retain(storage: LimitStorage, clock: Clock): Promise<void> | undefined {
  const use = uses.get(storage) ?? { users: 0, opening: storage.open(clock) };
  uses.set(storage, use);
  use.users++;
  return use.opening;
}

export async function release(storage: LimitStorage): Promise<void> {
  if (--uses.get(storage)!.users > 0) return;
  uses.delete(storage);
  const closing = storage.close();
  storage.changes.inForce$.next(new Map());
  await closing;
  if (!uses.has(storage)) storage.status.outage$.next(undefined);
}
