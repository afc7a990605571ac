import { ownCopy } from '../../storage/stored-key.js';

/** Keeps at least the last `size` keys that were used, and at most twice as many. Using one costs a single lookup. */
export class RecentMap<T> {
  private recent = new Map<string, T>();
  private older = new Map<string, T>();

  constructor(private readonly size: number) {}

  get(key: string): T | undefined {
    const value = this.recent.get(key);
    if (value !== undefined) return value;
    const old = this.older.get(key);
    if (old !== undefined) this.set(key, old);
    return old;
  }

  set(key: string, value: T): void {
    if (this.recent.size >= this.size && !this.recent.has(key))
      [this.older, this.recent] = [this.recent, new Map()];
    this.recent.set(ownCopy(key), value);
  }

  delete(key: string): void {
    this.recent.delete(key);
    this.older.delete(key);
  }

  values(): T[] {
    return [...this.older.values(), ...this.recent.values()];
  }
}
