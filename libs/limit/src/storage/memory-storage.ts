import { parse } from '../config/problems.js';
import type { Numeric } from '../config/value-types.js';
import { fields, wholeNumber } from '../config/values.js';
import type { Clock } from '../time/clock.js';
import { MemoryChangeStore } from './change-store.js';
import { LimitStorage } from './limit-storage.js';
import type { LimitStore } from './limit-store.js';
import { MemoryLimitStore } from './memory/memory-limit-store.js';
import { MemoryBus } from './message-bus.js';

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
  readonly changes = new MemoryChangeStore();
  /** @internal */
  readonly bus = new MemoryBus();

  readonly #maxKeys: number;
  #limits: MemoryLimitStore | undefined;

  constructor(options: MemoryStorageOptions = {}) {
    super();
    this.#maxKeys = parse(optionsSchema, options, 'MemoryStorage').maxKeys;
  }

  /** How many keys are held now. */
  get size(): number {
    return this.#limits?.keys.size ?? 0;
  }

  /** @internal */
  get limits(): LimitStore {
    return this.#limits!;
  }

  /** @internal */
  open(clock: Clock): undefined {
    this.changes.open(clock);
    this.#limits = new MemoryLimitStore(clock, this.#maxKeys);
  }

  /** @internal */
  close(): undefined {
    this.#limits?.keys.stop();
    this.#limits = undefined;
  }
}
