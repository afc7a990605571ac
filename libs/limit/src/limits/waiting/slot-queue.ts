import type { LimitStore } from '../../storage/limit-store.js';
import { type KeyRef, operationOn } from '../../storage/operation.js';
import type { Rule } from '../../storage/rule.js';
import { type Listed, OrderedList } from '../../ordered-list.js';

/** A caller's place in the queue, by the time of its arrival. */
export interface Place extends Listed<Place> {
  /** Set while the caller is asleep. */
  wake?: () => void;
}

/** The callers of this process who wait for a slot of one key. Only the first of them asks the store. */
export class SlotQueue implements KeyRef {
  readonly rule: Rule;
  readonly key: string;
  private readonly places = new OrderedList<Place>();
  private readonly stopWatching: () => void;
  /** At first true, as a slot may have come free before the watch began. */
  private mayBeFree = true;

  constructor(
    { rule, key }: KeyRef,
    private readonly store: LimitStore,
  ) {
    this.rule = rule;
    this.key = key;
    this.stopWatching = store.watchSlots(this, () => this.prompt());
  }

  get size(): number {
    return this.places.size;
  }

  join(at: number): Place {
    const place = { at };
    this.places.add(place);
    return place;
  }

  /** Whether this caller should ask the store now. It is true once for each prompt. */
  mayAsk(place: Place): boolean {
    if (!this.mayBeFree || this.places.first !== place) return false;
    this.mayBeFree = false;
    return true;
  }

  leave(place: Place): void {
    const wasFirst = this.places.first === place;
    this.places.remove(place);
    if (this.size > 0) return wasFirst ? this.prompt() : undefined;
    this.stopWatching();
    if (this.store.isShared) void this.store.run([operationOn(this, 'withdraw')], () => {});
  }

  prompt(): void {
    this.mayBeFree = true;
    this.places.first?.wake?.();
  }
}
