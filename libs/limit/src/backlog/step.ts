import { isThenable, type MaybePromise } from '../maybe-async.js';

/** One key of a limit, or one circuit of a breaker. */
export interface PolicyKey {
  readonly kind: 'limit' | 'breaker';
  readonly policy: string;
  readonly key?: string;
}

export const limitKey = (policy: string, key: string): PolicyKey => ({ kind: 'limit', policy, key });

/** One guard or breaker on an event's way to its handler. */
export interface Step {
  readonly keys: readonly PolicyKey[];
  /** Throws a `LimitException` to refuse. */
  decide(): MaybePromise<unknown>;
  /** Hands back what `decide` took. A step that starts the handler has no way to. */
  undo?(): void;
}

/** A broker's side of an event that it will deliver again unless the event is acknowledged. */
export interface Custody {
  /** False once the app has acknowledged the event. */
  isKept(): boolean;
  /** Keeps the delivery alive, and calls `recall` when it can be kept no longer. Gives the way to stop. */
  watch(recall: () => void): () => void;
  /** Hears how long the event may have to wait. */
  expect?(policy: string, waitMs: number): void;
  /** Leaves an event that was recalled to its next consumer. */
  handBack(): void;
  /** Is done with a message that was refused for good, which would otherwise hold up those behind it. */
  discard(isEvent: boolean): void;
}

/** A message whose sender awaits no answer, on its way to one handler. */
export interface IncomingEvent {
  readonly data: unknown;
  readonly custody: Custody | undefined;
  /** `Class.method`. */
  handler(): string;
  /** Roughly what it takes to keep the event in memory. */
  bytes(): number;
  /** Called whenever it has to wait. */
  onHeld?(): void;
}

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
