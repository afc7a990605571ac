import { after, all, type MaybePromise } from '../../maybe-async.js';
import { mayStartBlock } from '../decide.js';
import { altered, type Operation, operationOn } from '../operation.js';
import { isRefusal, type Outcome, revised } from '../outcome.js';
import { perRule } from '../rule.js';
import type { Partition } from './batch.js';
import type { BatchDecider } from './batch-decider.js';
import type { Terms } from './batcher.js';

/** The partition that has all the keys, if one does. */
export function commonPartition(
  decider: BatchDecider,
  operations: readonly Operation[],
): Partition | undefined {
  const partition = decider.partitionOf(operations[0]);
  for (let i = 1; i < operations.length; i++)
    if (decider.partitionOf(operations[i]) !== partition) return undefined;
  return partition;
}

const unblocking = perRule((rule) => ({ ...rule, blockForMs: 0 }));
const withoutBlock = (take: Operation): Operation => altered(take, { rule: unblocking(take.rule) });

/** A caller that would wait for a slot is given its place only by a take. */
function questionFor(operation: Operation): Operation {
  const isCheck = operation.kind === 'check' || (operation.rule.algorithm.isHeld && operation.maxWaitMs > 0);
  return altered(operation, { kind: isCheck ? 'check' : 'peek' });
}

const stops = ({ verdict }: Outcome): boolean => verdict === 'refused' || verdict === 'unavailable';
const roomIn = (outcome: Outcome): number =>
  outcome.rule.limit - outcome.rule.algorithm.used(outcome, outcome.rule);
const earnsBlock = (operation: Operation, outcome: Outcome): boolean =>
  mayStartBlock(operation) && isRefusal(outcome) && outcome.blocked === 0;

/**
 * Decides a step whose keys the storage cannot take together, as in the hash slots of a Cluster. Each key is then
 * charged alone, and the caller refunds the charges beside a refusal. No block may come of such a passing charge.
 */
export class Partitions {
  /** The steps that may yet refund a charge to a key with `blockFor`. */
  private readonly attempts = new Set<Promise<unknown>>();

  constructor(
    private readonly decider: BatchDecider,
    private readonly ask: (part: Operation, terms: Terms | undefined) => MaybePromise<Outcome>,
    /** Decides a refund as any other operation. */
    private readonly amend: (operation: Operation) => MaybePromise<Outcome>,
  ) {}

  decide(operations: readonly Operation[], terms?: Terms): MaybePromise<Outcome[]> {
    if (operations.length === 1 || !operations.some(mayStartBlock))
      return all(operations.map((operation) => this.ask(operation, terms)));
    return this.decideWithBlocks(operations, terms ?? { isAlone: false, deadline: this.decider.deadline() });
  }

  /** A refusal begins a block only if it still stands once this process's passing charges are gone. */
  private async decideWithBlocks(operations: readonly Operation[], terms: Terms): Promise<Outcome[]> {
    const outcomes = await this.track(this.attempt(operations, terms, false));
    if (!operations.some((operation, i) => earnsBlock(operation, outcomes[i]))) return outcomes;
    await Promise.all(this.attempts);
    return this.track(this.attempt(operations, terms, true));
  }

  private track(attempt: Promise<Outcome[]>): Promise<Outcome[]> {
    this.attempts.add(attempt);
    return attempt.finally(() => this.attempts.delete(attempt));
  }

  /** Takes nothing unless every key has room, and begins with the key that is likeliest to refuse. */
  private async attempt(
    operations: readonly Operation[],
    terms: Terms,
    mayBlock: boolean,
  ): Promise<Outcome[]> {
    const asked = await all(operations.map((operation) => this.ask(questionFor(operation), terms)));
    const outcomes = [...asked];
    const takes = [...operations.keys()].filter((i) => operations[i].kind === 'take');
    for (const i of takes.sort((a, b) => roomIn(asked[a]) - roomIn(asked[b]))) {
      if (mayBlock && earnsBlock(operations[i], asked[i])) outcomes[i] = await this.ask(operations[i], terms);
      else if (!outcomes.some(stops)) outcomes[i] = await this.ask(withoutBlock(operations[i]), terms);
    }
    // A key that has found room since the question may have come too late for those before it.
    const isWhole = takes.every((i) => outcomes[i].verdict === 'charged') && !outcomes.some(stops);
    if (isWhole) return outcomes;
    return all(outcomes.map((outcome, i) => this.refund(operations[i], outcome, asked[i])));
  }

  private refund(take: Operation, outcome: Outcome, asked: Outcome): MaybePromise<Outcome> {
    if (outcome.verdict !== 'charged') return outcome;
    const refund = operationOn(take, outcome.delayMs > 0 ? 'cancel' : 'settle', -take.amount, outcome);
    return after(this.amend(refund), (left) => (stops(asked) ? asked : revised(left, { verdict: 'passed' })));
  }
}
