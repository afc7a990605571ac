import { type KeyTable, PINNED, REFUSED } from './key-table.js';

/** Rows that one eviction looks at before it makes do with the lowest of them. */
const MOST_CANDIDATES = 64;

const unpinned = ({ size, pinned }: KeyTable): number => size - pinned;

/**
 * The limit that grows pays for its new key, unless it has under a quarter of an even share: an earlier flood on
 * another limit must not leave it no room at all. No block goes while any limit has another key to give.
 */
export function tableToEvictFrom(growing: KeyTable, tables: readonly KeyTable[], maxKeys: number): KeyTable {
  const pays = growing.size * 4 * tables.length >= maxKeys;
  if (pays && unpinned(growing) > 0) return growing;
  const richest = tables.reduce((a, b) => (unpinned(b) > unpinned(a) ? b : a));
  if (unpinned(richest) > 0) return richest;
  return pays ? growing : tables.reduce((a, b) => (b.size > a.size ? b : a));
}

/** Chooses as a clock cache does: an idle key, else one that was not used since the hand last came by. */
export function rowToEvict(table: KeyTable, now: number): number {
  let victim = table.hand % table.size;
  for (let seen = 0; seen < MOST_CANDIDATES; seen++) {
    const row = table.hand % table.size;
    const rank = table.rank(row);
    table.hand = row + 1;
    if (rank === 0 || table.idleAt(row) <= now) return row;
    if (rank < table.rank(victim)) victim = row;
    // A refused client stays until it is idle, or a flood of other keys would set it free.
    if (rank < REFUSED) table.setRank(row, rank - 1);
    // A long run of refused clients must not use up the search.
    else if (table.rank(victim) >= REFUSED) table.hand = Math.floor(Math.random() * table.size);
  }
  if (table.rank(victim) < REFUSED) return victim;
  // The newest keys come last, and in a flood those are the flood's.
  const newest = table.size - 1;
  if (table.rank(newest) < REFUSED) return newest;
  if (table.rank(victim) < PINNED || unpinned(table) === 0) return victim;
  for (victim = newest; table.rank(victim) === PINNED;) victim--;
  return victim;
}
