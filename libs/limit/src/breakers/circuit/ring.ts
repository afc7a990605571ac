/**
 * A set that is gone through in a circle, on from where the last look left it. A `Set`'s own iterator would not do:
 * while it rests, it keeps every table alive that the set has outgrown.
 */
export class Ring<T> {
  readonly items: T[] = [];
  private readonly indexes = new Map<T, number>();
  private hand = -1;

  get size(): number {
    return this.items.length;
  }

  add(item: T): void {
    if (!this.indexes.has(item)) this.indexes.set(item, this.items.push(item) - 1);
  }

  /** The newest item takes its place. */
  delete(item: T): void {
    const index = this.indexes.get(item);
    if (index === undefined) return;
    const last = this.items.pop()!;
    if (last !== item) this.indexes.set((this.items[index] = last), index);
    this.indexes.delete(item);
  }

  /** The ring must not be empty. */
  next(): T {
    if (++this.hand >= this.items.length) this.hand = 0;
    return this.items[this.hand];
  }
}
