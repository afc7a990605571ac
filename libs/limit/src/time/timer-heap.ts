/**
 * A class and not a literal: once many long timers have come from a literal, V8 puts all that follow into old space,
 * and each timeout then keeps its finished call alive until a full collection.
 */
export class Timer {
  isCleared = false;
  /** Whether input that has already arrived is read before it fires. */
  isTimeLimit = false;

  constructor(
    readonly dueAt: number,
    readonly callback: () => void,
    /** Whether the process stays alive for it. */
    public keepAlive: boolean,
    /** Breaks ties, so that timers of one instant fire in the order they were set. */
    readonly order: number,
    /** Its position in the heap, which makes removal cheap. */
    public index: number,
  ) {}
}

const isBefore = (a: Timer, b: Timer): boolean =>
  a.dueAt < b.dueAt || (a.dueAt === b.dueAt && a.order < b.order);

/** A binary heap of pending timers, earliest first. */
export class TimerHeap {
  /** How many of the timers keep the process alive. */
  keptAlive = 0;
  private readonly timers: Timer[] = [];
  private added = 0;

  get size(): number {
    return this.timers.length;
  }

  get first(): Timer | undefined {
    return this.timers.length > 0 ? this.timers[0] : undefined;
  }

  add(dueAt: number, callback: () => void, keepAlive: boolean): Timer {
    const timer = new Timer(dueAt, callback, keepAlive, this.added++, this.timers.length);
    if (keepAlive) this.keptAlive++;
    this.settle(timer, timer.index);
    return timer;
  }

  /** Does nothing if the timer has already left. */
  remove(timer: Timer): void {
    if (timer.index >= this.timers.length || this.timers[timer.index] !== timer) return;
    if (timer.keepAlive) this.keptAlive--;
    const last = this.timers.pop()!;
    if (last !== timer) this.settle(last, timer.index);
  }

  releaseAll(): void {
    for (const timer of this.timers) timer.keepAlive = false;
    this.keptAlive = 0;
  }

  /** Moves a hole up or down until `timer` fits into it. */
  private settle(timer: Timer, hole: number): void {
    const { timers } = this;
    while (hole > 0 && isBefore(timer, timers[(hole - 1) >> 1]))
      hole = this.put(timers[(hole - 1) >> 1], hole);
    for (let child = 2 * hole + 1; child < timers.length; child = 2 * hole + 1) {
      if (child + 1 < timers.length && isBefore(timers[child + 1], timers[child])) child++;
      if (!isBefore(timers[child], timer)) break;
      hole = this.put(timers[child], hole);
    }
    this.put(timer, hole);
  }

  /** Gives the position that the timer left. */
  private put(timer: Timer, index: number): number {
    const left = timer.index;
    this.timers[index] = timer;
    timer.index = index;
    return left;
  }
}
