/** An item of an `OrderedList`, which holds its own links. */
export interface Listed<T> {
  /** What the list is ordered by. */
  readonly at: number;
  previous?: T;
  next?: T;
}

/** Items by time, then by arrival. Adding one near the end and removing any take constant time. */
export class OrderedList<T extends Listed<T>> {
  first: T | undefined = undefined;
  last: T | undefined = undefined;
  size = 0;

  add(item: T): void {
    let previous = this.last;
    while (previous && previous.at > item.at) previous = previous.previous;
    const next = previous ? previous.next : this.first;
    this.link(previous, item);
    this.link(item, next);
    this.size++;
  }

  remove(item: T): void {
    this.link(item.previous, item.next);
    item.previous = item.next = undefined;
    this.size--;
  }

  private link(previous: T | undefined, next: T | undefined): void {
    if (previous) previous.next = next;
    else this.first = next;
    if (next) next.previous = previous;
    else this.last = previous;
  }
}
