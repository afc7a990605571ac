import { Wakeup } from '../time/wakeup.js';
import type { BatchDecider } from './layers/batch-decider.js';
import { WAITING_MARK_MS } from './layers/notes.js';
import type { KeyRef } from './operation.js';

/** Finds the slots of a replica that was killed or sent no word, and renews the waiting mark. */
const POLL_MS = WAITING_MARK_MS / 3;

/** Tells those who wait for a slot when to ask again. */
export class SlotWatchers {
  protected readonly byName = new Map<string, Set<() => void>>();

  constructor(private readonly nameOf: (ref: KeyRef) => string) {}

  /** Gives the way to stop. */
  add(ref: KeyRef, onFreed: () => void): () => void {
    const name = this.nameOf(ref);
    const watchers = this.byName.get(name) ?? new Set();
    this.byName.set(name, watchers.add(onFreed));
    return () => {
      if (watchers.delete(onFreed) && watchers.size === 0) this.byName.delete(name);
    };
  }

  /** This process has freed a slot of that key. */
  freed(ref: KeyRef): void {
    if (this.byName.size > 0) this.notify(this.nameOf(ref));
  }

  /** With no name, it tells them all. */
  protected notify(name?: string): void {
    for (const each of name === undefined ? Array.from(this.byName.keys()) : [name])
      for (const onFreed of Array.from(this.byName.get(each) ?? [])) onFreed();
  }
}

/** For a shared storage, where other replicas free slots too. */
export class PolledSlotWatchers extends SlotWatchers {
  private poll: Wakeup | undefined;

  constructor(private readonly decider: BatchDecider) {
    super((ref) => decider.nameOf(ref));
  }

  override add(ref: KeyRef, onFreed: () => void): () => void {
    if (!this.poll) this.decider.watchFreed?.((name) => this.notify(name));
    this.poll ??= new Wakeup(this.decider.clock, () => {
      if (this.byName.size > 0) this.poll!.within(POLL_MS);
      this.notify();
    });
    this.poll.within(POLL_MS);
    return super.add(ref, onFreed);
  }
}
