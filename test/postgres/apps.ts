import { randomUUID } from 'node:crypto';
import { PostgresStorage } from 'nestjs-limit/postgres';
import pg from 'pg';
import { startPostgres } from '../../harness/postgres-server.js';
import { forThisTest, startApp } from '../redis/apps.js';

export let namespace = '';

/** One server for the file, and a namespace for each test. */
export function usePostgres(settings = {}) {
  const server = {} as Awaited<ReturnType<typeof startPostgres>>;
  beforeAll(async () => void Object.assign(server, await startPostgres({ settings })));
  beforeEach(() => void (namespace = randomUUID()));
  afterAll(() => server.stop());
  return server;
}

/** A Nest app on a `PostgresStorage`, until the test ends. The timeout is long, so that a busy machine is no outage. */
export function startReplica(connection, limits, { timeout = '20s', createTable, ...options }: any = {}) {
  const storage = new PostgresStorage(connection, { namespace, timeout, createTable });
  return startApp(undefined, limits, { storage, ...options });
}

export const startReplicas = (count: number, ...settings: Parameters<typeof startReplica>) =>
  Promise.all(Array.from({ length: count }, () => startReplica(...settings)));

/** An app's own pool, until the test ends. */
export async function poolOf(url: string, options = {}) {
  const pool = new pg.Pool({ connectionString: url, ...options });
  await forThisTest({ stop: () => pool.end() });
  return pool;
}
