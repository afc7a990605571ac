// No statement is named, and no setting outlasts its transaction, so that PgBouncer may pool by the transaction.

/** Changes whenever a released row would be read differently. Rows of other formats are only swept. */
const FORMAT = 1;
export const SWEPT_AT_ONCE = 500;

/** A row as text: its revision, and its value if it has one. */
const ROW = `concat(revision, ' ', encode(value, 'hex'))`;
/** Every result is text, which reads the same on an app's pool that asks for binary ones. */
const NOW = `date_part('epoch', clock_timestamp())::text`;

/**
 * The manual has this for migrations, and a test runs it from there. The functions keep their plans, which take as long
 * to make as to run. A plan that was made while the table was small must not scan it once it has grown. A write
 * that puts off an expiry leaves `sweep_at` as it is, and so touches no index.
 *
 * The write locks its rows in the keys' order, and stores nothing if one has changed since it was read. It is durable
 * whatever the database's default, and has a time limit, as a server that awaits a lock does not see its client go.
 */
export const CREATE_TABLE = `
  CREATE TABLE nestjs_limit (
    key text COLLATE "C" NOT NULL,
    format smallint NOT NULL,
    revision bigint NOT NULL,
    value bytea,
    expires_at timestamptz NOT NULL,
    sweep_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (key, format)
  ) WITH (fillfactor = 70);
  CREATE INDEX nestjs_limit_sweep ON nestjs_limit (sweep_at);

  CREATE OR REPLACE FUNCTION nestjs_limit_read(keys text[]) RETURNS text
  LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
  BEGIN
    RETURN (SELECT string_agg(coalesce(
      (SELECT ${ROW} FROM nestjs_limit WHERE key = wanted AND format = ${FORMAT}), ''), ',')
      FROM unnest(keys) AS wanted);
  END $$;

  CREATE OR REPLACE FUNCTION nestjs_limit_write(keys text[], revisions bigint[], hex text[], expiries bigint[], wait text)
  RETURNS boolean LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
  DECLARE written int;
  BEGIN
    wait := set_config('lock_timeout', wait, true);
    IF current_setting('synchronous_commit') = 'off' THEN SET LOCAL synchronous_commit = on; END IF;
    INSERT INTO nestjs_limit AS stored (key, format, revision, value, expires_at, sweep_at)
    SELECT key, ${FORMAT}, revision, decode(value, 'hex'), to_timestamp(expiry), to_timestamp(expiry)
    FROM unnest(keys, revisions, hex, expiries) AS writes (key, revision, value, expiry)
    ON CONFLICT (key, format) DO UPDATE
    SET revision = excluded.revision, value = excluded.value, expires_at = excluded.expires_at,
      sweep_at = least(stored.sweep_at, excluded.sweep_at)
    WHERE stored.revision = excluded.revision - 1;
    GET DIAGNOSTICS written = ROW_COUNT;
    IF written < cardinality(keys) THEN RAISE serialization_failure; END IF;
    RETURN true;
  EXCEPTION WHEN serialization_failure THEN RETURN false;
  END $$`;

/** A replica that is frozen must free its rows before the others give up. */
export const begin = (timeoutMs: number): string => `
  BEGIN ISOLATION LEVEL READ COMMITTED;
  SET LOCAL lock_timeout = ${timeoutMs};
  SET LOCAL idle_in_transaction_session_timeout = ${Math.ceil(Math.max(500, timeoutMs / 2))}`;

export const READ = `SELECT nestjs_limit_read($1), ${NOW}`;

/** Reads the rows and locks them, in the keys' order. A key with no row gets an empty one, so that there is one to lock. */
export const LOCK = `
  INSERT INTO nestjs_limit (key, format, revision, expires_at)
  SELECT unnest($1::text[]), ${FORMAT}, $2, '-infinity'
  ON CONFLICT (key, format) DO UPDATE SET format = ${FORMAT}
  RETURNING ${ROW}, ${NOW}`;

export const WRITE = 'SELECT nestjs_limit_write($1, $2, $3, $4, $5)::text';

/** A transaction of its own. It is void if it arrives after `$6`, as from a network that has held it back. */
export const WRITE_AND_COMMIT = `${WRITE} WHERE date_part('epoch', now()) < $6`;

/** Deletes rows that are due, or makes them due at their expiry. It waits for no row, so it is in no deadlock. */
export const SWEEP = `
  WITH due AS (
    SELECT ctid AS id, expires_at < now() AS has_expired FROM nestjs_limit WHERE sweep_at < now()
    ORDER BY sweep_at LIMIT ${SWEPT_AT_ONCE} FOR UPDATE SKIP LOCKED),
  deleted AS (DELETE FROM nestjs_limit WHERE ctid = ANY (ARRAY (SELECT id FROM due WHERE has_expired))),
  kept AS (
    UPDATE nestjs_limit SET sweep_at = expires_at WHERE ctid = ANY (ARRAY (SELECT id FROM due WHERE NOT has_expired)))
  SELECT FROM due`;
