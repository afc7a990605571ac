import { isThenable } from '../maybe-async.js';
import type { IncomingEvent, PolicyKey, Step } from './step.js';

/**
 * The steps of one event's way to its handler. A held event hands back all that it has taken, and takes every step
 * again. So it holds no slot while it waits, is billed once, and keeps to its rate when a circuit closes.
 */
export class Passage {
  /** Of every step so far. */
  readonly keysByStep: (readonly PolicyKey[])[] = [];
  private taken: Step[] = [];
  private ahead: Step[] = [];

  constructor(readonly event: IncomingEvent) {}

  /** Of the steps that are still to take, from the next. */
  get keysAhead(): PolicyKey[] {
    return this.ahead.flatMap(({ keys }) => keys);
  }

  add(step: Step): void {
    this.keysByStep.push(step.keys);
    this.ahead = [step];
  }

  /** Takes the steps that are ahead, without a promise if it meets none. */
  advance(): Promise<void> | undefined {
    const [step] = this.ahead;
    if (!step) return undefined;
    const next = (): Promise<void> | undefined => {
      this.ahead.shift();
      if (step.undo) this.taken.push(step);
      return this.advance();
    };
    const decided = step.decide();
    return isThenable(decided) ? decided.then(next) : next();
  }

  rewind(): void {
    for (const step of this.taken.toReversed()) step.undo!();
    [this.taken, this.ahead] = [[], [...this.taken, ...this.ahead]];
  }
}
