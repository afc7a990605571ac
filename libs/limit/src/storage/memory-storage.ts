import { randomUUID } from 'node:crypto';
import { BehaviorSubject } from 'rxjs';
import { parse } from '../config/problems.js';
import type { Numeric } from '../config/value-types.js';
import { fields, wholeNumber } from '../config/values.js';
import type { Clock } from '../time/clock.js';
import { LimitStorage } from './limit-storage.js';
import type { LimitStore } from './limit-store.js';
import type { ChangeStore, LiveChange } from './live-changes.js';
import { MemoryLimitStore } from './memory/memory-limit-store.js';
import { MessageBus } from './message-bus.js';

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
  readonly changes: ChangeStore = {
    inForce$: new BehaviorSubject<ReadonlyMap<string, LiveChange>>(new Map()),
    publish: (id, value, durationMs) => this.#publish(id, value, durationMs),
  };
  /** @internal */
  readonly bus = new MessageBus();

  readonly #maxKeys: number;
  #clock!: Clock;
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
    this.#clock = clock;
    this.#limits = new MemoryLimitStore(clock, this.#maxKeys);
  }

  /** @internal */
  close(): undefined {
    this.#limits?.keys.stop();
    this.#limits = undefined;
  }

  #publish(id: string, value: unknown, durationMs: number): undefined {
    const { inForce$ } = this.changes;
    const endsAt = this.#clock.now() + durationMs;
    const remainingMs = (): number => endsAt - this.#clock.now();
    const changes = new Map(inForce$.value).set(id, { stamp: randomUUID(), value, durationMs, remainingMs });
    inForce$.next(new Map([...changes].filter(([, change]) => change.remainingMs() > 0)));
  }
}
