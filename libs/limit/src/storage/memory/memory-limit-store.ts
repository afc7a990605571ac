import { Warnings } from '../../log.js';
import type { Clock } from '../../time/clock.js';
import { decide, decideAlone } from '../decide.js';
import { KeyState } from '../key-state.js';
import type { LimitStore } from '../limit-store.js';
import { isRelease, type KeyRef, type Operation } from '../operation.js';
import type { Outcome } from '../outcome.js';
import { SlotWatchers } from '../slot-watchers.js';
import { KeyStates } from './key-states.js';

/** Decides in this process, at once. */
export class MemoryLimitStore implements LimitStore {
  readonly isShared = false;
  readonly keys: KeyStates;
  private readonly watchers = new SlotWatchers();
  /** A lone take runs no foreign code, so all of them can work on the same object. */
  private readonly loneState = new KeyState();

  constructor(
    private readonly clock: Clock,
    maxKeys: number,
  ) {
    const warnings = new Warnings();
    const warning = `MemoryStorage is full at ${maxKeys} keys and forgets long-unused ones; raise maxKeys to keep them`;
    this.keys = new KeyStates(clock, maxKeys, () => warnings.once(warning));
  }

  run<T>(operations: readonly Operation[], next: (outcomes: Outcome[]) => T | Promise<T>): T | Promise<T> {
    const { keys } = this;
    const now = this.clock.now();
    const states = operations.map((operation) => keys.stateOf(operation));
    const outcomes = decide(operations, states, now);
    operations.forEach((operation, i) => keys.put(operation, outcomes[i], states[i].changed, now));
    for (const operation of operations) if (isRelease(operation)) this.watchers.notify(operation);
    return next(outcomes);
  }

  takeNow(operation: Operation, now: number): Outcome {
    const { keys, loneState } = this;
    const table = keys.tableOf(operation);
    const row = keys.load(table, operation.key, loneState);
    const outcome = decideAlone(operation, loneState, now);
    keys.save(table, operation.key, row, outcome, loneState.changed, now);
    return outcome;
  }

  watchSlots(ref: KeyRef, onFreed: () => void): () => void {
    return this.watchers.add(ref, onFreed);
  }
}
