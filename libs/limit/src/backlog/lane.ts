export interface Waiter {
  wake(): void;
}

/**
 * The events that have the same keys, which pass in the order that they came. While none is refused they are all
 * decided at once, so that a storage can batch them. After a refusal only the first is, and each that then passes
 * without one lets one more be decided ahead of its turn.
 */
export class Lane {
  private readonly waiters = new Map<number, Waiter>();
  private first = 0;
  private next = 0;
  /** The places before this one may be decided ahead of their turn. */
  private frontier = Infinity;

  /** `policy` is the limit or breaker that held the lane up last. */
  constructor(public policy: string) {}

  get size(): number {
    return this.waiters.size;
  }

  /** Gives the waiter's place. */
  join(waiter: Waiter): number {
    this.waiters.set(this.next, waiter);
    return this.next++;
  }

  isFirst(place: number): boolean {
    return place === this.first;
  }

  /** Whether an event before this place, or at it, is waiting out a refusal. */
  isStalledAt(place: number): boolean {
    return place >= this.frontier;
  }

  stallAt(place: number, policy: string): void {
    this.policy = policy;
    if (this.isStalledAt(place)) return;
    const end = Math.min(this.frontier, this.next);
    this.frontier = place;
    for (let behind = place + 1; behind < end; behind++) this.waiters.get(behind)?.wake();
  }

  wakeAll(): void {
    for (const waiter of this.waiters.values()) waiter.wake();
  }

  leave(place: number, passedAtOnce: boolean): void {
    this.waiters.delete(place);
    if (place !== this.first) return;
    while (this.first < this.next && !this.waiters.has(this.first)) this.first++;
    this.waiters.get(this.first)?.wake();
    if (!passedAtOnce || this.frontier === Infinity) return;
    this.frontier = Math.max(this.frontier, this.first);
    for (let i = 0; i < 2; i++) this.waiters.get(this.frontier++)?.wake();
    if (this.frontier >= this.next) this.frontier = Infinity;
  }
}
