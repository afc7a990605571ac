import { parse } from '../config/problems.js';
import type { Numeric } from '../config/value-types.js';
import { fields, wholeNumber } from '../config/values.js';
import type { Clock } from '../time/clock.js';
import { MemoryChangeStore } from './change-store.js';
import { decide } from './decide.js';
import { KeyJanitor, NEW, REFUSED, USED } from './key-janitor.js';
import { KeyTable, NOWHERE } from './key-table.js';
import { LimitStorage } from './limit-storage.js';
import { MemoryBus } from './message-bus.js';
import type { Operation, Rule } from './operation.js';

/** The options of `MemoryStorage`. */
export interface MemoryStorageOptions {
  /** The most keys held, over all limits. Default 1,000,000. */
  maxKeys?: Numeric;
}

const optionsSchema = fields({ maxKeys: wholeNumber(1, 2 ** 30).default(1_000_000) });

/** Keeps limits in this process's memory. Each replica then has an allowance of its own. */
export class MemoryStorage extends LimitStorage {
  /** Always `'memory'`. */
  readonly kind = 'memory';

  /** @internal */
  readonly limits = this;
  /** @internal */
  readonly changes = new MemoryChangeStore();
  /** @internal */
  readonly bus = new MemoryBus();

  readonly #maxKeys: number;
  #table = new KeyTable();
  #clock!: Clock;
  #janitor!: KeyJanitor;
  /** A number for each rule id, which keeps the keys of different limits apart. */
  readonly #spaces = new Map<string, number>();

  constructor(options: MemoryStorageOptions = {}) {
    super();
    this.#maxKeys = parse(optionsSchema, options, 'MemoryStorage').maxKeys;
  }

  /** How many keys are held now. */
  get size(): number {
    return this.#table.size;
  }

  /** @internal */
  run(operations: readonly Operation[]): undefined {
    const now = this.#clock.now();
    // Storing one key can move another, so only the last one loaded still knows its place; it is stored first.
    let place = NOWHERE;
    for (let i = 0; i < operations.length; i++) {
      place = this.#find(operations[i]);
      if (place !== NOWHERE) this.#table.read(place, operations[i]);
    }
    decide(operations, now);
    for (let i = operations.length - 1; i >= 0; i--) {
      this.#store(operations[i], place, now);
      if (i > 0) place = this.#find(operations[i - 1]);
    }
  }

  /** @internal */
  open(clock: Clock): undefined {
    this.#clock = clock;
    this.changes.open(clock);
    this.#janitor = new KeyJanitor(this.#table, clock);
  }

  /** @internal */
  close(): undefined {
    this.#janitor.stop();
    this.#table = new KeyTable();
  }

  #find({ rule, key }: Operation): number {
    return this.#table.find(this.#hash(rule, key), key);
  }

  #hash({ id }: Rule, key: string): number {
    let space = this.#spaces.get(id);
    if (space === undefined) this.#spaces.set(id, (space = this.#spaces.size));
    return this.#table.hash(space, key);
  }

  #store(operation: Operation, place: number, now: number): void {
    const table = this.#table;
    const isNew = place === NOWHERE;
    if (operation.restedInMs <= 0) {
      if (!isNew) table.remove(place);
      return;
    }
    if (isNew) {
      if (table.size >= this.#maxKeys) this.#janitor.evict(now);
      place = table.add(this.#hash(operation.rule, operation.key), operation.key);
    }
    if (isNew || operation.changed) table.write(place, operation);
    const restedAt = now + operation.restedInMs;
    // A refused key stays marked until it has rested, though a call of its gets through now and then.
    const isRefused = operation.refused || operation.blocked > 0;
    table.touch(place, restedAt, isRefused ? REFUSED : isNew ? NEW : Math.max(USED, table.heat(place)));
    this.#janitor.expect(restedAt, now);
  }
}
