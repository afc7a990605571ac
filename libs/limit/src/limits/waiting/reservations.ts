import { StorageUnavailableException } from '../../exceptions.js';
import type { MaybePromise } from '../../maybe-async.js';
import type { Runtime } from '../../runtime.js';
import { KeyMap } from '../../storage/key-map.js';
import type { Outcome } from '../../storage/outcome.js';
import { ownCopy } from '../../storage/stored-key.js';
import { leakyBucket } from '../algorithms/leaky-bucket.js';
import { type Answer, type Claim, correctionOf, isRefused } from '../claim.js';
import { TurnQueue } from './turn-queue.js';
import type { WaitingCaller } from './waiting-caller.js';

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

  mustWait(claim: Claim, { verdict, delayMs }: Outcome): boolean {
    if (claim.maxWaitMs === 0 || verdict !== 'charged') return false;
    return delayMs > 0 || (this.hasQueues && this.queues.get(claim)?.isBusy === true);
  }

  /** Holds the caller until each bucket lets it go. If it leaves or is refused meanwhile, it is charged nothing. Gives the refusal. */
  async wait(answers: readonly Answer[], caller: WaitingCaller): Promise<Answer | undefined> {
    const { clock } = this.runtime;
    const startedAt = clock.now();
    /** The charges to give up if the caller does not go, with the times of their turns. */
    const held = new Map(answers.map((answer) => [answer, startedAt + roundedUp(answer.outcome.delayMs)]));
    const pacesetter = pacesetterOf(answers);
    const others = answers
      .filter((answer) => answer !== pacesetter && this.mustWait(answer.claim, answer.outcome))
      .sort((a, b) => b.outcome.delayMs - a.outcome.delayMs);
    const isTooEarly = pacesetter && others[0]?.outcome.delayMs > pacesetter.outcome.delayMs;
    let hasGone = false;
    try {
      if (isTooEarly && held.delete(pacesetter)) this.giveUp(pacesetter, pacesetter.outcome.delayMs);
      for (const answer of others) {
        if (answer === others[0] || held.get(answer)! > clock.now())
          await this.takeTurn(answer, held, caller);
      }
      const last =
        isTooEarly && !caller.refusal ? await this.reserveAgain(pacesetter, held, caller) : pacesetter;
      if (last && held.has(last) && this.mustWait(last.claim, last.outcome))
        await this.takeTurn(last, held, caller);
      hasGone = !caller.refusal;
      return caller.refusal;
    } finally {
      if (!hasGone) for (const [answer, dueAt] of held) this.giveUp(answer, dueAt - clock.now());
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

  correct(answer: Answer, amount: number): MaybePromise<void> {
    return this.runtime.session.limits.run([correctionOf(answer, amount)], () => {});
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
        resume: () => (held.set(answer, dueAt), resume()),
        deny: () => caller.fail(denialOf(claim)),
      });
    });
  }

  /** The caller was admitted, so this turn may lie beyond its `maxWait`. Only a block still refuses it. */
  private reserveAgain(
    { claim }: Answer,
    held: Map<Answer, number>,
    caller: WaitingCaller,
  ): MaybePromise<Answer> {
    const { session, clock } = this.runtime;
    const patient = claim.renewed(Infinity);
    return session.limits.run([patient], ([outcome]) => {
      const answer = { claim: patient, outcome };
      if (outcome.verdict === 'unavailable') throw denialOf(claim);
      if (isRefused(answer)) caller.refuse(answer);
      else held.set(answer, clock.now() + roundedUp(outcome.delayMs));
      return answer;
    });
  }

  private queueOf(claim: Claim): TurnQueue {
    let queue = this.queues.get(claim);
    if (queue) queue.rule = claim.rule;
    else {
      const created = (queue = new TurnQueue(claim.rule, ownCopy(claim.key), this.runtime, () => {
        if (this.queues.get(created) === created) this.queues.delete(created);
      }));
      this.queues.set(queue, queue);
    }
    return queue;
  }
}

function denialOf(claim: Claim): Error {
  claim.limit.counters.countDenial(claim);
  return new StorageUnavailableException(claim.limit.name);
}

/** To a microsecond, so that nobody goes a rounding error early. */
const roundedUp = (milliseconds: number): number => Math.ceil(milliseconds * 1000) / 1000;
