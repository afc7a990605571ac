import { randomInt } from 'node:crypto';
import type { StorageChange, StorageReading } from '../storage/index.js';
import type { Query } from './pool.js';
import { LOCK, READ, WRITE } from './sql.js';

/** An emptied row stays a while, or a transaction that read its value could find nothing amiss and write that back. */
const EMPTY_KEPT_MS = 30_000;

export interface Row extends StorageReading {
  /** One more at each write. */
  readonly revision: number;
}

/** Random, so that a row which is deleted and made again is not taken for the same. */
const firstRevision = (): number => randomInt(2 ** 47);

function toRow([revision, value, seconds]: (string | null)[]): Row {
  return {
    revision: revision === null ? firstRevision() : Number(revision),
    value: value === null ? undefined : Buffer.from(value, 'base64'),
    now: 1000 * Number(seconds),
  };
}

export const readRows = async (query: Query, keys: readonly string[]): Promise<Row[]> =>
  (await query(READ, [keys])).rows.map(toRow);

export const lockRows = async (query: Query, keys: readonly string[]): Promise<Row[]> =>
  (await query(LOCK, [keys, firstRevision()])).rows.map(toRow);

/** What a change makes of some rows, in the keys' order. */
export class Writes {
  readonly keys: string[] = [];
  private readonly revisions: number[] = [];
  private readonly values: (string | undefined)[] = [];
  private readonly expiries: number[] = [];

  constructor(keys: readonly string[], rows: readonly Row[], change: StorageChange) {
    const { now } = rows.at(-1)!;
    const values = rows.map(({ value }) => value);
    const writes = new Map(change(values, now).map((write) => [write.key, write]));
    keys.forEach((key, index) => {
      const write = writes.get(key);
      if (!write) return;
      this.keys.push(key);
      this.revisions.push(rows[index].revision + 1);
      this.values.push(write.value?.toString('base64'));
      this.expiries.push(write.value ? roundedUp(write.expiresAt, now) : now + EMPTY_KEPT_MS);
    });
  }

  /** Gives false if a row has changed since it was read. The transaction must then be rolled back. */
  async send(query: Query): Promise<boolean> {
    const { keys, revisions, values, expiries } = this;
    return (await query(WRITE, [keys, revisions, values, expiries])).rowCount === keys.length;
  }
}

/** By half of its time at most, so that most writes leave it as it is. PostgreSQL then touches no index. */
function roundedUp(expiresAt: number, now: number): number {
  const step = 2 ** Math.floor(Math.log2(Math.max(1024, (expiresAt - now) / 2)));
  return Math.ceil(expiresAt / step) * step;
}
