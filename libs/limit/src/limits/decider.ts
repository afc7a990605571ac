import type { MaybePromise } from '../maybe-async.js';
import type { Runtime } from '../runtime.js';
import { type Operation, operationOn } from '../storage/operation.js';
import { isRefusal, type Outcome, revised } from '../storage/outcome.js';
import { type Answer, type Claim, isRefused } from './limit.js';
import { denialOf, type Reservations } from './waiting/reservations.js';

const hasFailed = ({ verdict }: Outcome): boolean => verdict === 'refused' || verdict === 'unavailable';
const hasHome = ({ plan }: Claim): boolean => plan.home !== undefined;
const atHome = ({ plan, key }: Claim, kind: Operation['kind'], amount?: number): Operation =>
  operationOn({ rule: plan.home!, key }, kind, amount);

/** Has the store decide some claims as one step: all are charged, or none is. */
export class Decider {
  constructor(
    private readonly runtime: Runtime,
    private readonly reservations: Reservations,
  ) {}

  /** Throws a `StorageUnavailableException` for a limit that cannot do without the storage. */
  decide<T>(claims: readonly Claim[], next: (answers: Answer[]) => MaybePromise<T>): MaybePromise<T> {
    const operations = claims.some(hasHome)
      ? [...claims, ...claims.filter(hasHome).map((claim) => atHome(claim, 'check'))]
      : claims;
    return this.runtime.session.limits.run(operations, (outcomes) => next(this.answersTo(claims, outcomes)));
  }

  /** The outcomes of the checks at home follow those of the claims. */
  private answersTo(claims: readonly Claim[], outcomes: readonly Outcome[]): Answer[] {
    const answers = claims.map((claim, i) => ({ claim, outcome: outcomes[i] }));
    if (!outcomes.some(hasFailed)) return answers;

    // Keys in different slots of a Cluster, or partly decided locally, were not one atomic step.
    const undone = answers.map((answer) => this.undone(answer));
    const denied = undone.find(({ outcome }) => outcome.verdict === 'unavailable');
    if (denied) throw denialOf(denied.claim);
    const checks = outcomes.slice(claims.length);
    return undone.map((answer) => (hasHome(answer.claim) ? this.withHome(answer, checks.shift()!) : answer));
  }

  private undone(answer: Answer): Answer {
    const { claim, outcome } = answer;
    if (outcome.verdict !== 'charged') return answer;
    this.reservations.giveUp(answer, outcome.delayMs);
    return { claim, outcome: revised(outcome, { verdict: 'passed' }) };
  }

  /** Takes in a block that was found at home, or sends home one that `blockFor` has begun. */
  private withHome(answer: Answer, home: Outcome): Answer {
    const { claim, outcome } = answer;
    if (isRefusal(home)) {
      const delayMs = Math.max(isRefused(answer) ? outcome.delayMs : 0, home.blocked);
      const blocked = Math.max(outcome.blocked, home.blocked);
      const idleInMs = Math.max(outcome.idleInMs, home.blocked);
      return { claim, outcome: revised(outcome, { verdict: 'refused', delayMs, blocked, idleInMs }) };
    }
    if (outcome.blocked > 0)
      void this.runtime.session.limits.run([atHome(claim, 'block', outcome.blocked)], () => {});
    return answer;
  }
}
