import type { MaybePromise } from '../../maybe-async.js';
import type { Runtime } from '../../runtime.js';
import { KeyMap } from '../../storage/key-map.js';
import { ownRef } from '../../storage/stored-key.js';
import { type Answer, type Claim, isRefused } from '../claim.js';
import type { Decider } from '../decider.js';
import { type Place, SlotQueue } from './slot-queue.js';
import type { WaitingCaller } from './waiting-caller.js';

/** For each key. A caller beyond it is answered as if it could not wait. */
const MOST_WAITING = 10_000;

const mayWaitForSlots = ({ kind, rule, amount, maxWaitMs }: Claim): boolean =>
  maxWaitMs > 0 && kind !== 'check' && rule.algorithm.isHeld === true && amount > 0 && amount <= rule.limit;

const isFinalRefusal = (answer: Answer): boolean =>
  isRefused(answer) && (!mayWaitForSlots(answer.claim) || answer.outcome.blocked > 0);

const isTooMany = (queue: SlotQueue, place: Place): boolean => queue.size > MOST_WAITING && !place.next;

/** The claim whose slots the caller should wait for, if nothing else refuses it. */
export function slotsToWaitFor(answers: readonly Answer[]): Claim | undefined {
  const refusal = answers.find(isRefused);
  return refusal && !answers.some(isFinalRefusal) ? refusal.claim : undefined;
}

/** Holds callers until their slots are free. They hold nothing meanwhile, so stacked limits cannot deadlock. */
export class SlotWaits {
  private readonly queues = new KeyMap<SlotQueue>();

  constructor(
    private readonly runtime: Runtime,
    private readonly decider: Decider,
  ) {}

  /** The claim, if any, for whose slots others are waiting already. */
  withQueue(claims: readonly Claim[]): Claim | undefined {
    if (this.queues.size === 0) return undefined;
    return claims.find((claim) => mayWaitForSlots(claim) && this.queues.get(claim));
  }

  /**
   * Decides all the claims again whenever a slot of `full` may be free, and a last time when the wait runs out.
   * A caller that went straight to the queue is `isUndecided`. If another limit refuses it, it is decided at once.
   */
  async wait(
    claims: readonly Claim[],
    full: Claim,
    caller: WaitingCaller,
    isUndecided: boolean,
  ): Promise<Answer[]> {
    const arrivedAt = this.runtime.clock.now();
    let queue = this.queueOf(full);
    let place = queue.join(arrivedAt);
    try {
      const mustAsk = isUndecided && claims.length > 1 && !isTooMany(queue, place);
      for (let isDue = mustAsk && (await this.anotherRefuses(claims, full)); ; isDue = false) {
        const deadline = isTooMany(queue, place) ? 0 : arrivedAt + full.maxWaitMs;
        const isInTime = isDue || (await this.untilPrompted(queue, place, full, deadline, caller));
        if (caller.refusal) return [caller.refusal];
        const renewed = claims.map((claim) =>
          claim.renewed(isInTime || !claim.rule.algorithm.isHeld ? claim.maxWaitMs : 0),
        );
        const answers = await this.decider.decide(renewed, (decided) => decided);
        const stillFull = slotsToWaitFor(answers);
        if (!stillFull) return answers;
        full = stillFull;
        if (this.queues.get(full) === queue) continue;
        this.leave(queue, place);
        place = (queue = this.queueOf(full)).join(arrivedAt);
      }
    } finally {
      this.leave(queue, place);
    }
  }

  /** For when a limit may have gained slots. */
  promptAll(): void {
    for (const queue of this.queues.values()) queue.prompt();
  }

  private anotherRefuses(claims: readonly Claim[], full: Claim): MaybePromise<boolean> {
    const others = claims.filter((claim) => claim !== full).map((claim) => claim.asPeek());
    return this.decider.decide(others, (answers) => answers.some(isFinalRefusal));
  }

  /** Gives false if the deadline came first. */
  private async untilPrompted(
    queue: SlotQueue,
    place: Place,
    { limit }: Claim,
    deadline: number,
    caller: WaitingCaller,
  ): Promise<boolean> {
    const { clock } = this.runtime;
    for (;;) {
      caller.throwIfGone();
      if (caller.refusal || clock.now() >= deadline) return false;
      if (queue.mayAsk(place)) return true;
      await caller.hold(limit.name, 0, (resume) => {
        const withdraw = (): void => {
          place.wake = undefined;
          clock.clearTimer(timer);
        };
        const timer = clock.setTimer(deadline, (place.wake = () => (withdraw(), resume())), true);
        return withdraw;
      });
    }
  }

  private queueOf(claim: Claim): SlotQueue {
    let queue = this.queues.get(claim);
    if (!queue) {
      queue = new SlotQueue(ownRef(claim), this.runtime.session.limits);
      this.queues.set(queue, queue);
    } else if (claim.rule.limit > queue.rule.limit) queue.prompt();
    return queue;
  }

  private leave(queue: SlotQueue, place: Place): void {
    if (queue.size === 1) this.queues.delete(queue);
    queue.leave(place);
  }
}
