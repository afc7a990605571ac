import { isUnset } from '../config/literal.js';
import { parse } from '../config/problems.js';
import { fields, flag } from '../config/values.js';
import {
  SharedStorage,
  sharedStorageFields,
  type SharedStorageOptions,
} from '../storage/backend/shared-storage.js';
import type { PostgresPool } from './pool.js';
import { PostgresBackend } from './postgres-backend.js';

/** The options of `PostgresStorage`. */
export interface PostgresStorageOptions extends SharedStorageOptions {
  /** Set `false` if a migration makes the table. Default `true`. */
  createTable?: boolean;
}

const optionsSchema = fields({ ...sharedStorageFields, createTable: flag.default(true) });

/** Shares limits and live changes among replicas through one table of PostgreSQL, on two connections at most. */
export class PostgresStorage extends SharedStorage {
  readonly #hasServer: boolean;

  /** Connects only when an app starts with it. A missing `connection` is an error then. A pool is never closed. */
  constructor(connection: string | PostgresPool | undefined, options: PostgresStorageOptions) {
    const { namespace, timeout, createTable } = parse(optionsSchema, options ?? {}, 'PostgresStorage');
    super(new PostgresBackend(connection, Math.ceil(timeout), createTable), { namespace, timeout });
    this.#hasServer = !isUnset(connection);
  }

  /** @internal */
  override get hasServer(): boolean {
    return this.#hasServer;
  }
}
