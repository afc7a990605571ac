import { randomInt } from 'node:crypto';

const MOST_IN_FIRST = 32_768;
const SHARD_BITS = 8;

/**
 * Finds a key's row. One `Map` is fastest, but deleting makes it rehash, and at a million keys that holds the event
 * loop for tens of milliseconds. So the keys that do not fit into a small first map are spread over many.
 */
export class KeyIndex {
  private readonly first = new Map<string, number>();
  private shards: Map<string, number>[] | undefined = undefined;
  private sharded = 0;
  // Unknown to clients, so that they cannot aim their keys at one shard.
  private readonly seed = randomInt(2 ** 30);

  get(key: string): number | undefined {
    return this.first.get(key) ?? (this.sharded > 0 ? this.shardOf(key).get(key) : undefined);
  }

  add(key: string, row: number): void {
    if (this.first.size < MOST_IN_FIRST) return void this.first.set(key, row);
    this.shardOf(key).set(key, row);
    this.sharded++;
  }

  move(key: string, row: number): void {
    (this.first.has(key) ? this.first : this.shardOf(key)).set(key, row);
  }

  delete(key: string): void {
    if (!this.first.delete(key) && this.shardOf(key).delete(key)) this.sharded--;
  }

  private shardOf(key: string): Map<string, number> {
    let hash = this.seed;
    for (let i = 0; i < key.length; i++) {
      hash = Math.imul(hash ^ key.charCodeAt(i), 0x5bd1e995);
      hash ^= hash >>> 15;
    }
    this.shards ??= Array.from({ length: 1 << SHARD_BITS }, () => new Map());
    return this.shards[hash >>> (32 - SHARD_BITS)];
  }
}
