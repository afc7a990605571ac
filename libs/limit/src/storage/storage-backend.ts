/** What a backend must do to one key. */
export interface StorageWrite {
  /** One of the keys of the update. */
  readonly key: string;
  /** The bytes to store, or `undefined` to delete the key. */
  readonly value: Buffer | undefined;
  /** Epoch milliseconds on the backend's clock, a whole number. From then on the backend may delete the key. */
  readonly expiresAt: number;
}

/**
 * Takes the keys' values in the order of the keys, with `undefined` or `null` for a key that has none, and the
 * backend's time in epoch milliseconds. A value may be past its `expiresAt`. Gives the writes, at most one for a key.
 */
export type StorageChange = (
  values: readonly (Uint8Array | undefined | null)[],
  now: number,
) => readonly StorageWrite[];

/** A key's value, or `undefined` or `null` if it has none, and the backend's time in epoch milliseconds. */
export interface StorageReading {
  readonly value: Uint8Array | undefined | null;
  readonly now: number;
}

/** A store of bytes that all replicas reach. `SharedStorage` makes every kind of limit of it. */
export interface StorageBackend {
  /** Names it in the log, the metrics and the dashboard, such as `'mysql'`. */
  readonly kind: string;
  /**
   * One atomic step: reads the keys and then the time, calls `change`, and stores all of its writes or none, with no
   * other update of those keys in between. Resolves once they are durable. Any rejection is an outage.
   *
   * The keys are distinct, sorted, case-sensitive, and at most 255 characters of printable ASCII. `change` may be called
   * again, as after a conflict, and only the last call counts. If it throws, nothing is to be stored. `signal` aborts
   * when the storage has stopped waiting.
   */
  update(keys: readonly string[], change: StorageChange, signal: AbortSignal): Promise<void>;
  /** Reads one key and takes no lock. Each replica reads twice a second, and without this method does so by `update`. */
  read?(key: string, signal: AbortSignal): Promise<StorageReading>;
  /** Runs at start-up, which a rejection stops: reject for wrong credentials, but not for a server that is away. */
  open?(): Promise<void> | void;
  /** Runs when the app has closed, or has failed to start. `open` may follow again. */
  close?(): Promise<void> | void;
}
