import { StorageUnavailableException } from '../../exceptions.js';
import type { MaybePromise } from '../../maybe-async.js';
import type { Runtime } from '../../runtime.js';
import { KeyMap } from '../../storage/key-map.js';
import { operationOn } from '../../storage/operation.js';
import { isRefusal } from '../../storage/outcome.js';
import { ownRef } from '../../storage/stored-key.js';
import { leakyBucket } from '../algorithms/leaky-bucket.js';
import type { Answer, Claim } from '../limit.js';
import { TurnQueue } from './turn-queue.js';
import { TurnedAway, type WaitingCaller } from './waiting-caller.js';

const canReserve = ({ rule, maxWaitMs }: Claim): boolean =>
  maxWaitMs > 0 && rule.algorithm.reservesTurns === true;

/** Of stacked leaky buckets only one can have the last word. That is one which all callers share, else the fastest. */
function pacesetterOf(answers: readonly Answer[]): Answer | undefined {
  const rank = ({ claim: { key, rule } }: Answer): number =>
    key === 'global' ? 0 : rule.periodMs / rule.count;
  return answers
    .filter(
      ({ claim, outcome }) =>
        claim.rule.algorithm === leakyBucket && canReserve(claim) && outcome.verdict === 'charged',
    )
    .sort((a, b) => rank(a) - rank(b))[0];
}

/** What becomes of a charge after it is made: its caller waits for the turn, gives it up, or corrects it. */
export class Reservations {
  private readonly queues = new KeyMap<TurnQueue>();

  constructor(private readonly runtime: Runtime) {
    runtime.onStop(() => this.queues.values().forEach((queue) => queue.stop()));
  }

  get hasQueues(): boolean {
    return this.queues.size > 0;
  }

  readonly mustWait = ({ claim, outcome }: Answer): boolean => {
    if (claim.maxWaitMs === 0 || outcome.verdict !== 'charged') return false;
    return outcome.delayMs > 0 || (this.hasQueues && this.queues.get(claim)?.isBusy === true);
  };

  /** Holds the caller until each bucket lets it go. If it rejects, the caller is charged nothing. */
  async wait(answers: readonly Answer[], caller: WaitingCaller): Promise<void> {
    const { clock } = this.runtime;
    const startedAt = clock.now();
    /** The charges to give up if the caller does not go, with the times of their turns. */
    const held = new Map(answers.map((answer) => [answer, startedAt + roundedUp(answer.outcome.delayMs)]));
    const pacesetter = pacesetterOf(answers);
    const others = answers
      .filter((answer) => answer !== pacesetter && this.mustWait(answer))
      .sort((a, b) => b.outcome.delayMs - a.outcome.delayMs);
    const isTooEarly = pacesetter && others[0]?.outcome.delayMs > pacesetter.outcome.delayMs;
    try {
      if (isTooEarly && held.delete(pacesetter)) this.giveUp(pacesetter, pacesetter.outcome.delayMs);
      for (const answer of others) {
        if (answer === others[0] || held.get(answer)! > clock.now())
          await this.takeTurn(answer, held, caller);
      }
      const last = isTooEarly ? await this.reserveAgain(pacesetter.claim, held) : pacesetter;
      if (last && this.mustWait(last)) await this.takeTurn(last, held, caller);
      caller.throwIfEnded();
    } catch (error) {
      for (const [answer, dueAt] of held) this.giveUp(answer, dueAt - clock.now());
      throw error;
    }
  }

  /** Takes back a charge that will not be used. */
  giveUp(answer: Answer, dueInMs: number): void {
    const { claim, outcome } = answer;
    if (outcome.verdict !== 'charged') return;
    const isFromBurst = outcome.delayMs === 0 && claim.rule.limit > 1;
    if (!canReserve(claim) || isFromBurst) void this.correct(answer, -claim.amount);
    else this.queueOf(claim).donate(claim.amount, this.runtime.clock.now() + dueInMs, outcome);
  }

  /** Changes a charge by `amount`. */
  correct({ claim, outcome }: Answer, amount: number): MaybePromise<void> {
    const { rule } = claim.limit.planAfter(claim.plan, claim.clientKey);
    const correction = operationOn({ rule, key: claim.key }, 'settle', amount, outcome);
    return this.runtime.session.limits.run([correction], () => {});
  }

  /** While the caller is in the queue, the turn is the queue's to hand back. */
  private async takeTurn(answer: Answer, held: Map<Answer, number>, caller: WaitingCaller): Promise<void> {
    const { claim, outcome } = answer;
    const { clock } = this.runtime;
    const dueAt = held.get(answer)!;
    await caller.hold(claim.limit.name, dueAt - clock.now(), (resume) => {
      if (claim.amount === 0) {
        const timer = clock.setTimer(dueAt, resume, true);
        return () => clock.clearTimer(timer);
      }
      held.delete(answer);
      return this.queueOf(claim).join(claim.amount, dueAt, outcome, {
        resume() {
          held.set(answer, dueAt);
          resume();
        },
        deny: () => caller.end(denialOf(claim)),
      });
    });
  }

  /** The caller was admitted, so this turn may lie beyond its `maxWait`. Only a block still refuses it. */
  private reserveAgain(earlier: Claim, held: Map<Answer, number>): MaybePromise<Answer> {
    const { session, clock } = this.runtime;
    const claim = earlier.renewed(Infinity);
    return session.limits.run([claim], ([outcome]) => {
      if (outcome.verdict === 'unavailable') throw denialOf(claim);
      if (isRefusal(outcome)) throw new TurnedAway(claim, outcome);
      const answer = { claim, outcome };
      held.set(answer, clock.now() + roundedUp(outcome.delayMs));
      return answer;
    });
  }

  private queueOf(claim: Claim): TurnQueue {
    const queue = this.queues.get(claim) ?? new TurnQueue(ownRef(claim), this.runtime, this.queues);
    queue.rule = claim.rule;
    return queue;
  }
}

/** Counts a take that its limit refuses for want of the storage, and gives the error. */
export function denialOf({ kind, limit, clientKey }: Claim): Error {
  if (kind === 'take') limit.counters.countDenial(clientKey);
  return new StorageUnavailableException(limit.name);
}

/** To a microsecond, so that nobody goes a rounding error early. */
const roundedUp = (milliseconds: number): number => Math.ceil(milliseconds * 1000) / 1000;
