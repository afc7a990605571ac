import { EventEmitter, once } from 'node:events';

/** What the storage uses of a `Pool` of pg. */
export interface PostgresPool {
  readonly totalCount: number;
  connect(): Promise<PostgresClient>;
  on(event: 'error', listener: (error: Error) => void): unknown;
  off(event: 'error', listener: (error: Error) => void): unknown;
}

/** A connection that a pool has lent. */
export interface PostgresClient {
  query(config: { text: string; values?: unknown[] }): Promise<{ rows: unknown[]; rowCount: number | null }>;
  release(destroy?: boolean): void;
  on(event: 'error', listener: (error: Error) => void): unknown;
  off(event: 'error', listener: (error: Error) => void): unknown;
}

/** Runs SQL on one connection, and gives each row as a list of texts. */
export type Query = (text: string, values?: unknown[]) => Promise<{ rows: string[][]; rowCount: number }>;

export const MOST_CONNECTIONS = 2;
/** Whatever parsers the app has given to pg. */
const AS_TEXT = { rowMode: 'array', types: { getTypeParser: () => String } };

/** A pool drops an idle connection that fails, but with no listener the error would end the process. */
const ignore = (): void => {};

/** The value is never shown, as it may hold a password anywhere. */
const invalid = (problem: string): Error =>
  new Error(
    `The connection of PostgresStorage ${problem}: expected a URL such as 'postgres://user:password@host:5432/database', or a Pool of pg`,
  );

/** Borrows a few of a pool's connections, each for one piece of work. */
export class Connections {
  private free = MOST_CONNECTIONS;
  private readonly events = new EventEmitter();
  private readonly borrowed = new Set<PostgresClient>();
  private isClosed = false;

  private constructor(
    private readonly pool: PostgresPool,
    private readonly endPool?: () => Promise<void>,
  ) {
    pool.on('error', ignore);
  }

  static async to(target: string | PostgresPool | undefined, connectMs: number): Promise<Connections> {
    // A pool is known by its shape, as it may come from another copy of pg.
    if (typeof target === 'object' && target) {
      if (typeof target.connect === 'function' && 'totalCount' in target) return new Connections(target);
      throw invalid('is an object, but no pool');
    }
    const connectionString = readUrl(target);
    const Pool = await loadPool();
    const pool = new Pool({
      connectionString,
      max: MOST_CONNECTIONS,
      connectionTimeoutMillis: connectMs,
      idleTimeoutMillis: 0,
      keepAlive: true,
      keepAliveInitialDelayMillis: 10_000,
      allowExitOnIdle: true,
      fallback_application_name: 'nestjs-limit',
    });
    return new Connections(pool, () => pool.end());
  }

  /** A pool's queue cannot be left, so work that is aborted there keeps its place among the few until its turn. */
  async use<T>(signal: AbortSignal, work: (query: Query) => Promise<T>): Promise<T> {
    while (this.free === 0) await once(this.events, 'free', { signal });
    this.free--;
    try {
      const client = await this.pool.connect();
      if (!signal.aborted && !this.isClosed) return await this.workOn(client, signal, work);
      client.release();
      throw new Error('no connection came in time');
    } finally {
      this.free++;
      this.events.emit('free');
    }
  }

  /** The app's pool stays open. */
  async close(): Promise<void> {
    this.isClosed = true;
    for (const client of this.borrowed) this.destroy(client);
    if (this.endPool) await this.endPool();
    else this.pool.off('error', ignore);
  }

  private async workOn<T>(client: PostgresClient, signal: AbortSignal, work: (query: Query) => Promise<T>) {
    /** Why the connection ended between two queries. The next one says only that it has. */
    let ending: Error | undefined;
    const noteEnding = (error: Error): void => void (ending ??= error);
    const abort = (): void => this.destroy(client);
    const query = (text: string, values?: unknown[]) => client.query({ text, values, ...AS_TEXT });
    this.borrowed.add(client);
    client.on('error', noteEnding);
    signal.addEventListener('abort', abort);
    try {
      const result = await work(query as Query);
      client.off('error', noteEnding);
      if (this.borrowed.delete(client)) client.release();
      return result;
    } catch (error) {
      this.destroy(client);
      throw ending ?? error;
    } finally {
      signal.removeEventListener('abort', abort);
    }
  }

  /** Its query rejects, and its transaction is rolled back. */
  private destroy(client: PostgresClient): void {
    if (this.borrowed.delete(client)) client.release(true);
  }
}

function readUrl(target: unknown): string {
  const text = String((target as string | undefined) ?? '').trim();
  if (!text) throw invalid('is missing (is its environment variable set?)');
  if (!/^postgres(ql)?:\/\//i.test(text)) throw invalid('does not begin with postgres://');
  // A socket's URL has no host. A password with a bare /, ? or # can parse, with a part of it taken for the host.
  const href = text.replace('@/', '@socket/');
  const url = URL.canParse(href) ? new URL(href) : undefined;
  if (!url || url.hash || /^[^=]*@/.test(url.pathname + url.search))
    throw invalid('is a malformed URL (signs in a password must be percent-encoded)');
  return text;
}

async function loadPool(): Promise<typeof import('pg').Pool> {
  try {
    return (await import('pg')).default.Pool;
  } catch (cause) {
    throw new Error('PostgresStorage needs pg: run `npm install pg`', { cause });
  }
}
