import { parse } from '../../config/problems.js';
import type { Duration } from '../../config/value-types.js';
import { fields, positiveDuration } from '../../config/values.js';
import { log } from '../../log.js';
import type { Clock } from '../../time/clock.js';
import { LayeredStore } from '../layers/layered-store.js';
import { LimitStorage } from '../limit-storage.js';
import type { LimitStore } from '../limit-store.js';
import type { StorageBackend } from '../storage-backend.js';
import { namespaceField, prefixOf } from '../stored-key.js';
import { BackendLink } from './backend-link.js';
import { Board } from './board.js';
import { UpdateDecider } from './update-decider.js';

/** The options of a `SharedStorage`. */
export interface SharedStorageOptions {
  /** The service's name, such as `'orders'`. Apps with the same one share their limits. */
  namespace: string;
  /** How long one update may take before that is an outage. Default `'1s'`. */
  timeout?: Duration;
}

/** A backend that has not opened by then is taken to be away. */
const OPENING_MS = 3000;
/** Leaves room in a key for the rest. */
const LONGEST_PREFIX = 150;

/** @internal */
export const sharedStorageFields = {
  namespace: namespaceField.refine((name) => prefixOf(name).length <= LONGEST_PREFIX, {
    error: 'expected a shorter name',
  }),
  timeout: positiveDuration.default(1000),
};

/** Shares limits and live changes among replicas through a backend, and sees to batching and outages. */
export class SharedStorage extends LimitStorage {
  /** The backend's. */
  readonly kind: string;

  /** @internal */
  readonly changes = new Board();
  /** @internal */
  readonly bus = this.changes;
  /** @internal Takes the place of the backend's time, so that tests can run one table on every storage. */
  testClock: Clock | undefined;

  // These are private in earnest, so that logging the storage shows no password.
  readonly #backend: StorageBackend;
  readonly #options: { namespace: string; timeout: number };
  #link!: BackendLink;
  #limits!: LayeredStore;
  #opening?: Promise<void>;

  /** The backend is opened when an app starts with the storage. */
  constructor(backend: StorageBackend, options: SharedStorageOptions) {
    super();
    const { kind, update } = Object(backend);
    const lacks = [
      !(typeof kind === 'string' && /^[\w .-]+$/.test(kind)) && "a `kind`, a name such as 'mysql'",
      typeof update !== 'function' && 'the method `update(keys, change)`',
    ].filter(Boolean);
    if (lacks.length > 0) throw new TypeError(`The backend of SharedStorage lacks ${lacks.join(', and ')}`);
    this.kind = kind;
    this.#backend = backend;
    this.#options = parse(fields(sharedStorageFields), options ?? {}, 'SharedStorage');
  }

  /** @internal */
  get limits(): LimitStore {
    return this.#limits;
  }

  /** @internal */
  override get hasServer(): boolean {
    return true;
  }

  /** @internal */
  async open(clock: Clock): Promise<void> {
    const { namespace, timeout } = this.#options;
    const link = (this.#link = new BackendLink(this.#backend, prefixOf(namespace), timeout, this.status));
    const decider = new UpdateDecider(link, this.testClock);
    this.#limits = new LayeredStore(decider, this.status, clock, this.testClock);
    await (this.#opening = this.#connect(link));
    log.log(
      `On ${this.kind} storage, replicas share limits, blocks, overrides and forced circuits. ` +
        "Circuits, top keys and the dashboard's figures are each replica's own",
    );
  }

  /** @internal */
  async close(): Promise<void> {
    const [link, limits] = [this.#link, this.#limits];
    await this.#opening?.catch(() => {});
    await limits.close();
    await this.changes.close();
    link.close();
    await this.#backend.close?.();
  }

  async #connect(link: BackendLink): Promise<void> {
    const { clock } = link;
    await clock.awaitUntil(clock.now() + OPENING_MS, Promise.resolve(this.#backend.open?.()));
    await link.open();
    await this.changes.open(link);
  }
}
