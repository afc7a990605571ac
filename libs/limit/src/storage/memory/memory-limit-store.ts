import { Warnings } from '../../log.js';
import type { Clock } from '../../time/clock.js';
import { decide, InstantTake } from '../decide.js';
import type { LimitStore } from '../limit-store.js';
import { isRelease, type KeyRef, type Operation } from '../operation.js';
import type { Outcome } from '../outcome.js';
import type { Rule } from '../rule.js';
import { SlotWatchers } from '../slot-watchers.js';
import { KeyStates } from './key-states.js';

/** Decides in this process, at once. */
export class MemoryLimitStore implements LimitStore {
  readonly isShared = false;
  readonly keys: KeyStates;
  private readonly watchers = new SlotWatchers(({ rule, key }) => `${rule.id}:${key}`);
  private readonly instant = new InstantTake();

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
    const isBilled = operations.some(({ rule }) => rule.algorithm.isBilled);
    const outcomes = decide(operations, states, now, 'storage', isBilled ? this.clock.wallNow() : now);
    operations.forEach((operation, i) => keys.put(operation, outcomes[i], states[i].changed, now));
    for (const operation of operations) if (isRelease(operation)) this.watchers.freed(operation);
    return next(outcomes);
  }

  takeNow(
    rule: Rule,
    key: string,
    amount: number,
    mayWait: boolean,
    now = this.clock.now(),
  ): Outcome | undefined {
    const { keys, instant } = this;
    const table = keys.tableOf(rule);
    const row = table.load(key, instant);
    const time = rule.algorithm.isBilled ? this.clock.wallNow() : now;
    if (!instant.decide(rule, amount, mayWait, time)) return undefined;
    keys.save(table, key, row, instant, instant.changed, now);
    return instant;
  }

  watchSlots(ref: KeyRef, onFreed: () => void): () => void {
    return this.watchers.add(ref, onFreed);
  }
}
