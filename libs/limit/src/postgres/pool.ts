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

/** Runs SQL on one connection. Each row is a list of texts. */
export type Query = (
  text: string,
  values?: unknown[],
) => Promise<{ rows: (string | null)[][]; rowCount: number | null }>;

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
  /** The ways to give up each piece of work that has not ended. */
  private readonly aborts = new Set<() => void>();
  private readonly waiting = new Set<() => void>();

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

  /** Rejects as soon as the signal aborts. A connection whose work did not succeed is closed, which rolls it back. */
  use<T>(signal: AbortSignal, work: (query: Query) => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      let client: PostgresClient | undefined;
      /** Why the connection ended between two queries. The next one says only that it has. */
      let ending: Error | undefined;
      const noteEnding = (error: Error): void => void (ending ??= error);
      const giveBack = (destroy: boolean): void => {
        if (!destroy) client?.off('error', noteEnding);
        client?.release(destroy);
        client = undefined;
      };
      const abort = (): void => {
        this.waiting.delete(start);
        this.aborts.delete(abort);
        giveBack(true);
        reject(signal.reason);
      };
      const run = async (): Promise<void> => {
        try {
          // A pool's queue cannot be left, so this keeps its place among the few until the pool has answered.
          const own = (client = await this.pool.connect());
          own.on('error', noteEnding);
          const query = (text: string, values?: unknown[]) => own.query({ text, values, ...AS_TEXT });
          if (this.aborts.has(abort)) resolve(await work(query as Query));
          giveBack(false);
        } catch (error) {
          giveBack(true);
          reject(ending ?? error);
        }
        signal.removeEventListener('abort', abort);
        this.aborts.delete(abort);
        this.free++;
        this.startNext();
      };
      const start = (): void => void run();
      signal.addEventListener('abort', abort);
      this.aborts.add(abort);
      this.waiting.add(start);
      this.startNext();
    });
  }

  /** The app's pool stays open. */
  async close(): Promise<void> {
    for (const abort of this.aborts) abort();
    if (this.endPool) await this.endPool();
    else this.pool.off('error', ignore);
  }

  private startNext(): void {
    const [start] = this.waiting;
    if (!start || this.free === 0) return;
    this.waiting.delete(start);
    this.free--;
    start();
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
