import { randomInt } from 'node:crypto';
import { LoggableError } from '../log.js';
import type { StorageBackend, StorageChange, StorageReading, StorageWrite } from '../storage/index.js';
import { Connections, MOST_CONNECTIONS, type PostgresPool, type Query } from './pool.js';
import { begin, CREATE_TABLE, LOCK, READ, SWEEP, SWEPT_AT_ONCE, WRITE, WRITE_AND_COMMIT } from './sql.js';

const START_UP_MS = 2000;
const SWEEP_EVERY_MS = 2000;
const SWEEP_STEP_MS = 5000;
/** After it has lost a race for a row, a replica locks before it reads for this long. */
const CONTENDED_MS = 1000;
/** How long after its read an unlocked write may reach the server. */
const READ_STANDS_MS = 500;
/** An emptied row stays a while, or a write that had read its value could find nothing amiss and put that back. */
const EMPTY_KEPT_MS = 30_000;
/** The storage's keys all begin with its namespace's prefix, so this is none of them. */
const PROBE = { key: 'probe', value: undefined, expiresAt: 0 };

const NO_TABLE_OR_FUNCTION = ['42P01', '42883'];
const IDLED_IN_TRANSACTION = '25P03';
/** No code, a socket's, or the SQLSTATE of a connection that the server has ended. */
const LOST_CODES = /^($|E[A-Z]{4}|08|57P0)/;
/** What those get who lose the race to make the table. */
const MADE_BY_ANOTHER = ['23505', '42P07', '42710'];
/** SQLSTATEs of wrong credentials, of no such database or schema, and of missing rights, tables or columns. */
const MISTAKE_CODES = /^(28|3D|3F|42)/;
/** PgBouncer gives all its errors one code, and those of pg and of TLS have none. */
const MISTAKE_WORDS =
  /authentication failed|no such (user|database)|SASL|support SSL|SSL required|self.signed|unable to (verify|get local)|does not match certificate/i;

const codeOf = (error: unknown): string => String(Object(error).code ?? '');

/** A connection that is lost during a commit leaves that in doubt. */
function isRolledBack(lastSent: string | undefined, code: string): boolean {
  const isInDoubt = lastSent === 'COMMIT' || lastSent === WRITE_AND_COMMIT;
  return code === IDLED_IN_TRANSACTION || (lastSent !== undefined && !isInDoubt && LOST_CODES.test(code));
}

/** Keys as they were read, in their order. A revision grows by one at each write. */
interface Rows {
  readonly values: (Buffer | undefined)[];
  readonly revisions: number[];
  readonly now: number;
}

/** Random, so that a row which is deleted and made again is not taken for the same. */
const firstRevision = (): number => randomInt(2 ** 47);

async function rowsOf(result: ReturnType<Query>): Promise<Rows> {
  const { rows } = await result;
  const fields = rows.flatMap(([list]) => list.split(',')).map((row) => row.split(' '));
  return {
    values: fields.map(([, hex]) => (hex ? Buffer.from(hex, 'hex') : undefined)),
    revisions: fields.map(([revision]) => (revision ? Number(revision) : firstRevision())),
    now: 1000 * Number(rows.at(-1)![1]),
  };
}

/** An array of PostgreSQL, made faster than pg would. For numbers and printable ASCII, JSON's escapes are the same. */
const arrayOf = (items: readonly unknown[]): string => `{${JSON.stringify(items).slice(1, -1)}}`;

/** The arrays that `WRITE` takes, in the keys' order. */
function columnsOf(keys: readonly string[], rows: Rows, writes: readonly StorageWrite[]): string[] {
  const byKey = new Map(writes.map((write) => [write.key, write]));
  const written = keys.filter((key) => byKey.has(key));
  const sorted = written.map((key) => byKey.get(key)!);
  return [
    written,
    rows.revisions.filter((_, index) => byKey.has(keys[index])).map((revision) => revision + 1),
    sorted.map(({ value }) => value?.toString('hex')),
    sorted.map(({ value, expiresAt }) => Math.ceil((value ? expiresAt : rows.now + EMPTY_KEPT_MS) / 1000)),
  ].map(arrayOf);
}

/** Keeps each key in a row, and updates rows in one transaction. */
export class PostgresBackend implements StorageBackend {
  readonly kind = 'postgres';
  // Private in earnest, so that logging the storage shows no password.
  readonly #target: string | PostgresPool | undefined;
  #connections: Connections | undefined;
  /**
   * Set after a lost race, and after any failure: a read outside a transaction has no time limit on the server, so
   * retries would pile up there behind a lock. On the database's clock, as is the next.
   */
  private locksFirstSince: number | undefined;
  private sweptAt = 0;
  private isSweeping = false;

  constructor(
    target: string | PostgresPool | undefined,
    private readonly timeoutMs: number,
    private readonly mayCreateTable: boolean,
  ) {
    this.#target = target;
  }

  async open(): Promise<void> {
    this.#connections = await Connections.to(this.#target, Math.max(START_UP_MS, 2 * this.timeoutMs));
    // Between them these need every right, and open both connections.
    const signal = AbortSignal.timeout(START_UP_MS);
    const results = await Promise.allSettled([
      this.update([PROBE.key], () => [PROBE], signal),
      this.sweepOnce(signal),
    ]);
    const mistake = results
      .flatMap((result) => (result.status === 'rejected' ? [result.reason] : []))
      .find(({ code, message }) => MISTAKE_CODES.test(code) || MISTAKE_WORDS.test(message));
    if (!mistake) return;
    throw new Error(
      `PostgresStorage cannot work as it is set up. PostgreSQL: ${mistake.message}. ` +
        "Check the connection's credentials, and the table and the role's rights against docs/postgres.md",
    );
  }

  update(keys: readonly string[], change: StorageChange, signal: AbortSignal): Promise<void> {
    return this.run(signal, async (query) => {
      const isDone = this.locksFirstSince === undefined && (await this.updateUnlocked(query, keys, change));
      if (!isDone) await this.updateLocked(query, keys, change);
    });
  }

  /** The storage reads twice a second, so sweeping needs no timer. */
  async read(key: string, signal: AbortSignal): Promise<StorageReading> {
    const { values, now } = await this.run(signal, (query) => rowsOf(query(READ, [arrayOf([key])])));
    if (Math.abs(now - this.sweptAt) >= SWEEP_EVERY_MS && !this.isSweeping) void this.sweep(now);
    return { value: values[0], now };
  }

  async close(): Promise<void> {
    const connections = this.#connections;
    this.#connections = undefined;
    await connections?.close();
  }

  /** Two round trips, and no lock is held between them. Gives false if that will not do, and has then stored nothing. */
  private async updateUnlocked(
    query: Query,
    keys: readonly string[],
    change: StorageChange,
  ): Promise<boolean> {
    const rows = await rowsOf(query(READ, [arrayOf(keys)]));
    const writes = change(rows.values, rows.now);
    // Only a write shows that a row is still as it was read.
    if (writes.length < keys.length) return writes.length === 0;
    const voidAt = (rows.now + READ_STANDS_MS) / 1000;
    const result = await query(WRITE_AND_COMMIT, [...columnsOf(keys, rows, writes), this.timeoutMs, voidAt]);
    const isStored = result.rows[0]?.[0] === 'true';
    if (!isStored) this.locksFirstSince = rows.now;
    return isStored;
  }

  private async updateLocked(query: Query, keys: readonly string[], change: StorageChange): Promise<void> {
    await query(begin(this.timeoutMs));
    const rows = await rowsOf(query(LOCK, [arrayOf(keys), firstRevision()]));
    if (Math.abs(rows.now - (this.locksFirstSince ?? 0)) > CONTENDED_MS) this.locksFirstSince = undefined;
    const writes = change(rows.values, rows.now);
    if (writes.length > 0) await query(WRITE, [...columnsOf(keys, rows, writes), this.timeoutMs]);
    await query(writes.length > 0 ? 'COMMIT' : 'ROLLBACK');
  }

  /**
   * Tries again if the table was missing, which may be long after start-up, or if the connection was lost with
   * nothing stored, as after an idle spell or a stall of this process. Each of the idle connections may be dead.
   */
  private async run<T>(signal: AbortSignal, work: (query: Query) => Promise<T>): Promise<T> {
    const connections = this.#connections;
    try {
      for (let retries = MOST_CONNECTIONS; ; retries--) {
        let lastSent: string | undefined;
        try {
          return await connections!.use(signal, (query) =>
            work((text, values) => query((lastSent = text), values)),
          );
        } catch (error) {
          if (retries === 0 || signal.aborted || connections !== this.#connections) throw error;
          const code = codeOf(error);
          if (this.mayCreateTable && NO_TABLE_OR_FUNCTION.includes(code)) await this.createTable(signal);
          else if (!isRolledBack(lastSent, code)) throw error;
        }
      }
    } catch (error) {
      this.locksFirstSince ??= 0;
      // In words alone: the details of PostgreSQL's own errors may quote a key.
      const code = codeOf(error);
      throw Object.assign(new LoggableError(Object(error).message || code), { name: 'PostgresError', code });
    }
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
    try {
      while ((await this.sweepOnce(AbortSignal.timeout(SWEEP_STEP_MS))) === SWEPT_AT_ONCE);
    } catch {
      // The next update finds the same trouble, and reports it.
    }
    this.isSweeping = false;
  }

  /** Gives how many rows were due. */
  private sweepOnce(signal: AbortSignal): Promise<number> {
    return this.run(signal, async (query) => {
      await query(begin(this.timeoutMs));
      const { rowCount } = await query(SWEEP);
      await query('COMMIT');
      return rowCount;
    });
  }
}
