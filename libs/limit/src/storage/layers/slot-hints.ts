import { Wakeup } from '../../time/wakeup.js';
import type { KeyRef } from '../operation.js';
import type { BatchDecider } from './batch-decider.js';
import { WAITING_MARK_MS } from './notes.js';

/** Finds the slots of a replica that was killed or sent no word, and renews the waiting mark. */
const POLL_MS = WAITING_MARK_MS / 3;

/** Tells those who wait for a slot when to ask again. */
export class SlotHints {
  private readonly watchers = new Map<string, Set<() => void>>();
  private readonly poll: Wakeup;
  private isListening = false;

  constructor(private readonly decider: BatchDecider) {
    this.poll = new Wakeup(decider.clock, () => {
      if (this.watchers.size > 0) this.poll.within(POLL_MS);
      this.notify();
    });
  }

  /** Gives the way to stop. */
  watch(ref: KeyRef, onFreed: () => void): () => void {
    const name = this.decider.nameOf(ref);
    const watchers = this.watchers.get(name) ?? new Set();
    this.watchers.set(name, watchers.add(onFreed));
    if (!this.isListening) this.decider.watchFreed?.((freed) => this.notify(freed));
    this.isListening = true;
    this.poll.within(POLL_MS);
    return () => {
      if (watchers.delete(onFreed) && watchers.size === 0) this.watchers.delete(name);
    };
  }

  freedHere(ref: KeyRef): void {
    if (this.watchers.size > 0) this.notify(this.decider.nameOf(ref));
  }

  /** With no name, it tells them all. */
  private notify(name?: string): void {
    for (const each of name === undefined ? Array.from(this.watchers.keys()) : [name])
      for (const onFreed of Array.from(this.watchers.get(each) ?? [])) onFreed();
  }
}
