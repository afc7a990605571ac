import { all } from '../../maybe-async.js';
import { type Listed, OrderedList } from '../../ordered-list.js';
import type { Runtime } from '../../runtime.js';
import { KeyMap } from '../../storage/key-map.js';
import { type KeyRef, operationOn } from '../../storage/operation.js';
import { ownRef, storedKey } from '../../storage/stored-key.js';
import type { Decider } from '../decider.js';
import { type Answer, type Claim, isRefused } from '../limit.js';
import type { WaitingCaller } from './waiting-caller.js';

/** For each key. A caller beyond it is answered as if it could not wait. */
const MOST_WAITING = 10_000;

/** The callers of this process who wait for a slot of one key. Only the first of them asks the store, once for each prompt. */
interface Queue extends KeyRef {
  readonly owner: KeyRef;
  readonly places: OrderedList<Place>;
  readonly stopWatching: () => void;
  isPrompted: boolean;
}

/** A caller's place in a queue, by the time of its arrival. */
interface Place extends Listed<Place> {
  readonly queue: Queue;
  /** Set while the caller is asleep. */
  wake?: () => void;
}

const mayWaitForSlots = ({ kind, rule, amount, maxWaitMs }: Claim): boolean =>
  maxWaitMs > 0 && kind !== 'check' && rule.algorithm.isHeld === true && amount > 0 && amount <= rule.limit;

const isFinalRefusal = (answer: Answer): boolean =>
  isRefused(answer) && (!mayWaitForSlots(answer.claim) || answer.outcome.blocked > 0);

const isTooMany = ({ queue, next }: Place): boolean => queue.places.size > MOST_WAITING && !next;

function prompt(queue: Queue): void {
  queue.isPrompted = true;
  queue.places.first?.wake?.();
}

/** The claim whose slots the caller should wait for, if nothing else refuses it. */
export function slotsToWaitFor(answers: readonly Answer[]): Claim | undefined {
  const refusal = answers.find(isRefused);
  return refusal && !answers.some(isFinalRefusal) ? refusal.claim : undefined;
}

/** Holds callers until their slots are free. They hold nothing meanwhile, so stacked limits cannot deadlock. */
export class SlotWaits {
  private readonly queues = new KeyMap<Queue>();
  /** By their key with no `perHandler` prefix. */
  private readonly byOwner = new KeyMap<Set<Queue>>();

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
    let place = this.join(full, this.runtime.clock.now());
    try {
      const others = isUndecided && !isTooMany(place) ? claims.filter((claim) => claim !== full) : [];
      for (let isDue = others.length > 0 && (await this.wouldRefuse(others)); ; isDue = false) {
        const isInTime = isDue || (await this.untilPrompted(place, full, caller));
        // A key that was refreshed meanwhile has yet to be looked up.
        await all(claims.map(({ limit, clientKey }) => limit.planFor(clientKey)));
        caller.throwIfEnded();
        const renewed = claims.map((claim) =>
          claim.renewed(isInTime || !claim.rule.algorithm.isHeld ? claim.maxWaitMs : 0),
        );
        const answers = await this.decider.decide(renewed, (decided) => decided);
        const stillFull = slotsToWaitFor(answers);
        if (!stillFull) return answers;
        full = stillFull;
        if (this.queues.get(full) === place.queue) continue;
        this.leave(place);
        place = this.join(full, place.at);
      }
    } finally {
      this.leave(place);
    }
  }

  /** For when a key's plan may have changed. */
  promptOwner(owner: KeyRef): void {
    this.byOwner.get(owner)?.forEach(prompt);
  }

  /** For when a limit may have gained slots. */
  promptAll(): void {
    this.queues.values().forEach(prompt);
  }

  private async wouldRefuse(claims: readonly Claim[]): Promise<boolean> {
    const questions = claims.map((claim) => claim.renewed(claim.maxWaitMs, 'peek'));
    return this.decider.decide(questions, (answers) => answers.some(isFinalRefusal));
  }

  /** Gives false if the wait ran out first. */
  private async untilPrompted(place: Place, full: Claim, caller: WaitingCaller): Promise<boolean> {
    const { clock } = this.runtime;
    const { queue } = place;
    const deadline = isTooMany(place) ? 0 : place.at + full.maxWaitMs;
    while (clock.now() < deadline) {
      if (queue.isPrompted && queue.places.first === place) {
        queue.isPrompted = false;
        return true;
      }
      await caller.hold(full.limit.name, 0, (resume) => {
        const withdraw = (): void => {
          place.wake = undefined;
          clock.clearTimer(timer);
        };
        place.wake = () => {
          withdraw();
          resume();
        };
        const timer = clock.setTimer(deadline, place.wake, true);
        return withdraw;
      });
    }
    return false;
  }

  private join(claim: Claim, at: number): Place {
    const queue = this.queues.get(claim) ?? this.open(claim);
    if (claim.rule.limit > queue.rule.limit) prompt(queue);
    const place = { at, queue };
    queue.places.add(place);
    return place;
  }

  /** It begins as prompted, since a slot may have come free before the watch began. */
  private open(claim: Claim): Queue {
    const ref = ownRef(claim);
    const owner = ownRef({ rule: claim.rule, key: storedKey(claim.limit.ownerOf(claim.clientKey)) });
    const stopWatching = this.runtime.session.limits.watchSlots(ref, () => prompt(queue));
    const queue: Queue = { ...ref, owner, places: new OrderedList(), stopWatching, isPrompted: true };
    this.queues.set(queue, queue);
    this.byOwner.set(owner, (this.byOwner.get(owner) ?? new Set<Queue>()).add(queue));
    return queue;
  }

  private leave(place: Place): void {
    const { queue } = place;
    const store = this.runtime.session.limits;
    const wasFirst = queue.places.first === place;
    queue.places.remove(place);
    if (queue.places.size > 0) return wasFirst ? prompt(queue) : undefined;
    this.queues.delete(queue);
    const siblings = this.byOwner.get(queue.owner)!;
    if (siblings.delete(queue) && siblings.size === 0) this.byOwner.delete(queue.owner);
    queue.stopWatching();
    if (store.isShared) void store.run([operationOn(queue, 'withdraw')], () => {});
  }
}
