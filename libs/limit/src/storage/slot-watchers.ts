import { KeyMap } from './key-map.js';
import type { KeyRef } from './operation.js';
import { ownRef } from './stored-key.js';

/** Those who wait for a slot, by key. */
export class SlotWatchers {
  private readonly byKey = new KeyMap<Set<() => void>>();

  add(ref: KeyRef, onFreed: () => void): () => void {
    const own = ownRef(ref);
    const watchers = this.byKey.get(own) ?? new Set();
    this.byKey.set(own, watchers.add(onFreed));
    return () => {
      if (watchers.delete(onFreed) && watchers.size === 0) this.byKey.delete(own);
    };
  }

  /** Tells the watchers of a key that one of its slots may be free. */
  notify(ref: KeyRef): void {
    for (const onFreed of Array.from(this.byKey.get(ref) ?? [])) onFreed();
  }
}
