// No statement is named, and no setting outlasts its transaction, so that PgBouncer may pool by the transaction.

/** Changes whenever a released row would be read differently. Rows of other formats are only swept. */
const FORMAT = 1;
export const SWEPT_AT_ONCE = 500;

/** The manual has this for migrations, and a test runs it from there. */
export const CREATE_TABLE = `
  CREATE TABLE nestjs_limit (
    key text COLLATE "C" NOT NULL,
    format smallint NOT NULL,
    revision bigint NOT NULL,
    value bytea,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (key, format)
  ) WITH (fillfactor = 70);
  CREATE INDEX nestjs_limit_expiry ON nestjs_limit (expires_at)`;

/**
 * The server keeps time limits of its own: it would not notice that a client has gone while it awaits a lock, and a
 * replica that is frozen must free its rows before the others give up. A commit is durable whatever the database's default.
 */
export const begin = (timeoutMs: number): string => `
  BEGIN ISOLATION LEVEL READ COMMITTED;
  SET LOCAL lock_timeout = ${Math.ceil(timeoutMs)};
  SET LOCAL idle_in_transaction_session_timeout = ${Math.ceil(Math.max(500, timeoutMs / 2))};
  SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'`;

/** What `READ` and `LOCK` give for each key, in the keys' order. The last row has the latest time. */
const ROW = `revision::text, encode(value, 'base64'), date_part('epoch', clock_timestamp())::text`;

/** The LIMIT keeps it to the index, where a plain join might scan a table that it takes for small. */
export const READ = `
  SELECT ${ROW} FROM unnest($1::text[]) AS wanted LEFT JOIN LATERAL (
    SELECT revision, value FROM nestjs_limit WHERE key = wanted AND format = ${FORMAT} LIMIT 1) AS found ON true`;

/** Locks the rows in the keys' order. A key with no row gets an empty one, as there would be nothing to lock. */
export const LOCK = `
  INSERT INTO nestjs_limit (key, format, revision, expires_at)
  SELECT key, ${FORMAT}, $2, '-infinity' FROM unnest($1::text[]) AS key
  ON CONFLICT (key, format) DO UPDATE SET format = ${FORMAT}
  RETURNING ${ROW}`;

/** Locks the rows in the keys' order too. It skips a row that has changed since it was read. */
export const WRITE = `
  INSERT INTO nestjs_limit AS stored (key, format, revision, value, expires_at)
  SELECT key, ${FORMAT}, revision, decode(value, 'base64'), to_timestamp(ms / 1000)
  FROM unnest($1::text[], $2::bigint[], $3::text[], $4::float8[]) AS writes (key, revision, value, ms)
  ON CONFLICT (key, format) DO UPDATE
  SET revision = excluded.revision, value = excluded.value, expires_at = excluded.expires_at
  WHERE stored.revision = excluded.revision - 1`;

/** It waits for no row, and so can be no part of a deadlock. */
export const SWEEP = `
  DELETE FROM nestjs_limit WHERE ctid = ANY (ARRAY (
    SELECT ctid FROM nestjs_limit WHERE expires_at < now()
    ORDER BY expires_at LIMIT ${SWEPT_AT_ONCE} FOR UPDATE SKIP LOCKED))`;
