import { LoggableError } from '../log.js';
import type { StorageBackend, StorageChange, StorageReading } from '../storage/index.js';
import { Connections, MOST_CONNECTIONS, type PostgresPool, type Query } from './pool.js';
import { lockRows, readRows, Writes } from './rows.js';
import { begin, CREATE_TABLE, SWEEP, SWEPT_AT_ONCE } from './sql.js';

const START_UP_MS = 2000;
const SWEEP_EVERY_MS = 2000;
const SWEEP_STEP_MS = 5000;
/** After it has lost a race for a row, a replica locks before it reads for this long. */
const CONTENDED_MS = 1000;
/** The storage's keys all begin with its namespace's prefix, so this is none of them. */
const PROBE_KEY = 'probe';

const [COMMIT, ROLLBACK] = ['COMMIT', 'ROLLBACK'];
const NO_TABLE = '42P01';
const IDLED_IN_TRANSACTION = '25P03';
/** No code, a socket's, or the SQLSTATE of a connection that the server has ended. */
const isLost = (code: string): boolean =>
  code === IDLED_IN_TRANSACTION || /^($|E[A-Z]{4}|08|57P0)/.test(code);
/** What those get who lose the race to make the table. */
const MADE_BY_ANOTHER = ['23505', '42P07', '42710'];
/** SQLSTATEs of wrong credentials, of no such database or schema, and of missing rights, tables or columns. */
const MISTAKE_CODES = /^(28|3D|3F|42)/;
/** PgBouncer gives all its errors one code, and those of pg and of TLS have none. */
const MISTAKE_WORDS =
  /authentication failed|no such (user|database)|SASL|support SSL|SSL required|self.signed|unable to (verify|get local)|does not match certificate/i;

const codeOf = (error: unknown): string => String(Object(error).code ?? '');

/** In words alone: the details of PostgreSQL's own errors may quote a key. */
class PostgresError extends LoggableError {
  override readonly name = 'PostgresError';
  readonly code: string;

  constructor(cause: unknown) {
    super(Object(cause).message || codeOf(cause));
    this.code = codeOf(cause);
  }
}

export interface PostgresSettings {
  readonly timeoutMs: number;
  readonly createTable: boolean;
}

/** Keeps each key in a row, and updates rows in one transaction. */
export class PostgresBackend implements StorageBackend {
  readonly kind = 'postgres';
  // Private in earnest, so that logging the storage shows no password.
  readonly #target: string | PostgresPool | undefined;
  #connections: Connections | undefined;
  private readonly begin: string;
  /**
   * Set after a lost race, and after any failure: a read outside a transaction has no time limit on the server, so
   * retries would pile up there behind a lock. On the database's clock, as is the next.
   */
  private locksFirstSince: number | undefined;
  private sweptAt = 0;
  private isSweeping = false;

  constructor(
    target: string | PostgresPool | undefined,
    private readonly settings: PostgresSettings,
  ) {
    this.#target = target;
    this.begin = begin(settings.timeoutMs);
  }

  async open(): Promise<void> {
    const connectMs = Math.max(START_UP_MS, 2 * this.settings.timeoutMs);
    this.#connections = await Connections.to(this.#target, connectMs);
    // Between them these need every right, and open both connections.
    const signal = AbortSignal.timeout(START_UP_MS);
    const results = await Promise.allSettled([
      this.inTransaction(signal, async (query) => (await lockRows(query, [PROBE_KEY]), false)),
      this.inTransaction(signal, async (query) => (await query(SWEEP), true)),
    ]);
    const mistake = results
      .flatMap((result): PostgresError[] => (result.status === 'rejected' ? [result.reason] : []))
      .find(({ code, message }) => MISTAKE_CODES.test(code) || MISTAKE_WORDS.test(message));
    if (!mistake) return;
    throw new Error(
      `PostgresStorage cannot work as it is set up. PostgreSQL: ${mistake.message}. ` +
        "Check the connection's credentials, and the table and the role's rights against docs/postgres.md",
    );
  }

  update(keys: readonly string[], change: StorageChange, signal: AbortSignal): Promise<void> {
    return this.run(signal, async (query) => {
      if (this.locksFirstSince === undefined && (await this.updateUnlocked(query, keys, change))) return;
      await query(this.begin);
      const rows = await lockRows(query, keys);
      if (Math.abs(rows[0].now - (this.locksFirstSince ?? 0)) > CONTENDED_MS)
        this.locksFirstSince = undefined;
      const writes = new Writes(keys, rows, change);
      if (writes.keys.length > 0) await writes.send(query);
      await query(writes.keys.length > 0 ? COMMIT : ROLLBACK);
    });
  }

  /** The storage reads twice a second, so sweeping needs no timer. */
  async read(key: string, signal: AbortSignal): Promise<StorageReading> {
    const [reading] = await this.run(signal, (query) => readRows(query, [key]));
    if (Math.abs(reading.now - this.sweptAt) >= SWEEP_EVERY_MS && !this.isSweeping)
      void this.sweep(reading.now);
    return reading;
  }

  async close(): Promise<void> {
    const connections = this.#connections;
    this.#connections = undefined;
    await connections?.close();
  }

  /** Takes the locks only as it writes, which spares the server a write of each row. Gives false if that will not do. */
  private async updateUnlocked(
    query: Query,
    keys: readonly string[],
    change: StorageChange,
  ): Promise<boolean> {
    const rows = await readRows(query, keys);
    const writes = new Writes(keys, rows, change);
    // Only a write shows that a row is still as it was read.
    if (writes.keys.length < keys.length) return writes.keys.length === 0;
    await query(this.begin);
    const isUnchanged = await writes.send(query);
    await query(isUnchanged ? COMMIT : ROLLBACK);
    if (!isUnchanged) this.locksFirstSince = rows[0].now;
    return isUnchanged;
  }

  /** `work` gives whether to commit. */
  private inTransaction(signal: AbortSignal, work: (query: Query) => Promise<boolean>): Promise<unknown> {
    return this.run(signal, async (query) => {
      await query(this.begin);
      return query((await work(query)) ? COMMIT : ROLLBACK);
    });
  }

  /**
   * Tries again if the table was missing, which may be long after start-up, or if the connection was lost with
   * nothing stored, as after an idle spell or a stall of this process.
   */
  private run<T>(signal: AbortSignal, work: (query: Query) => Promise<T>): Promise<T> {
    const connections = this.#connections;
    const attempt = async (retries: number): Promise<T> => {
      let lastSent: string | undefined;
      try {
        return await connections!.use(signal, (query) =>
          work((text, values) => query((lastSent = text), values)),
        );
      } catch (error) {
        if (retries === 0 || connections !== this.#connections) throw error;
        const code = codeOf(error);
        const isRolledBack = lastSent === COMMIT ? code === IDLED_IN_TRANSACTION : lastSent && isLost(code);
        if (code === NO_TABLE && this.settings.createTable) await this.createTable(signal);
        else if (!isRolledBack) throw error;
        return attempt(retries - 1);
      }
    };
    // Each of the idle connections may be dead.
    return attempt(MOST_CONNECTIONS).catch((error) => {
      this.locksFirstSince ??= 0;
      throw new PostgresError(error);
    });
  }

  private async createTable(signal: AbortSignal): Promise<void> {
    try {
      await this.#connections!.use(signal, (query) => query(CREATE_TABLE));
    } catch (error) {
      if (!MADE_BY_ANOTHER.includes(codeOf(error))) throw error;
    }
  }

  /** Each step queues for a connection behind the decisions that came meanwhile. */
  private async sweep(now: number): Promise<void> {
    this.isSweeping = true;
    this.sweptAt = now;
    let swept;
    const step = async (query: Query): Promise<boolean> => ((swept = (await query(SWEEP)).rowCount), true);
    try {
      do await this.inTransaction(AbortSignal.timeout(SWEEP_STEP_MS), step);
      while (swept === SWEPT_AT_ONCE);
    } catch {
      // The next update finds the same trouble, and reports it.
    }
    this.isSweeping = false;
  }
}
