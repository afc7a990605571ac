import { isThenable, type MaybePromise } from '../maybe-async.js';
import type { Runtime } from '../runtime.js';

/** How long an event whose keys are not known yet keeps its place, and so holds up those of every key. */
const LONGEST_WAIT_MS = 1000;

/** Has a handler's events join their lanes in the order that they came, though their keys may come in another. */
export class Arrivals {
  /** Resolves once every event so far has joined its lane, or lost its place. */
  private latest: Promise<unknown> | undefined;

  inOrder<Keys, T>(
    { clock, events }: Runtime,
    keys: MaybePromise<Keys>,
    join: (keys: Keys) => MaybePromise<T>,
  ): MaybePromise<T> {
    const earlier = this.latest;
    if (!earlier && !isThenable(keys)) return join(keys);
    const turn = Promise.all([keys, earlier]);
    const joined = turn.then(([known]) => join(known));
    const latest = Promise.allSettled([earlier, clock.awaitUntil(clock.now() + LONGEST_WAIT_MS, turn)]).then(
      () => {
        if (this.latest === latest) this.latest = undefined;
      },
    );
    events.finishBeforeStop((this.latest = latest));
    return joined;
  }
}
