import type { Clock } from '../../time/clock.js';
import { decide, InstantTake } from '../decide.js';
import { KeyMap } from '../key-map.js';
import { KeyState } from '../key-state.js';
import { isQuestion, type Operation } from '../operation.js';
import { isRefusal, type Outcome } from '../outcome.js';
import type { Rule } from '../rule.js';
import { ownRef } from '../stored-key.js';

const LONGEST_MS = 250;
const MOST_KEYS = 10_000;

/** What the storage last said of one key of a refused call. Times are the local clock's. */
interface Memo extends Pick<Operation, 'rule' | 'amount' | 'maxWaitMs'> {
  readonly outcome: Outcome;
  readonly heardAt: number;
  readonly endsAt: number;
}

/** A slot may be freed at any moment, so its refusal says nothing of the next. */
const isRepeatable = ({ kind, rule }: Operation): boolean => kind === 'take' && !rule.algorithm.isHeld;

const repeatsRefusal = (
  memo: Memo,
  { amount, maxWaitMs }: Pick<Operation, 'amount' | 'maxWaitMs'>,
): boolean => isRefusal(memo.outcome) && memo.amount === amount && memo.maxWaitMs === maxWaitMs;

const holds = (memo: Memo, rule: Rule, now: number): boolean =>
  memo.rule === rule && now >= memo.heardAt && now < memo.endsAt;

const storageTimeBy = ({ outcome, heardAt }: Memo, now: number): number => outcome.at + (now - heardAt);

/** Repeats a refusal for a moment, so that a flood does not reach the storage. It never admits. */
export class RefusalCache {
  private readonly memos = new KeyMap<Memo>();
  /** The latest amendment of each key that is on its way. Refusals that were decided before it are out of date. */
  private readonly amendments = new KeyMap<Operation>();
  private readonly instant = new InstantTake();

  constructor(private readonly clock: Clock) {}

  /** Gives the outcomes if the step is sure to be refused. A charge, or the start of a block, is for the storage to make. */
  recall(operations: readonly Operation[]): Outcome[] | undefined {
    if (this.memos.size === 0 || !isRepeatable(operations[0])) return undefined;
    const memos = operations.map((operation) => this.memos.get(operation));
    if (!memos.every((memo) => memo !== undefined)) return undefined;
    if (!memos.some((memo, i) => repeatsRefusal(memo, operations[i]))) return undefined;
    const now = this.clock.now();
    if (!memos.every((memo, i) => holds(memo, operations[i].rule, now))) return undefined;
    const states = memos.map(({ outcome }) => new KeyState().load(outcome));
    const outcomes = decide(operations, states, Math.max(...memos.map((memo) => storageTimeBy(memo, now))));
    return outcomes.some(isRefusal) && !states.some(({ changed }) => changed) ? outcomes : undefined;
  }

  /** `recall`, as `LimitStore.takeNow` needs it. */
  recallAlone(rule: Rule, key: string, amount: number): Outcome | undefined {
    const memo = this.memos.size > 0 ? this.memos.get({ rule, key }) : undefined;
    if (!memo || !repeatsRefusal(memo, { amount, maxWaitMs: 0 })) return undefined;
    const now = this.clock.now();
    if (!holds(memo, rule, now)) return undefined;
    const instant = this.instant.load(memo.outcome);
    return instant.decide(rule, amount, false, storageTimeBy(memo, now)) && !instant.changed
      ? instant
      : undefined;
  }

  /** Forgets the key, and learns nothing of it until the amendment has its outcome. */
  forget(amendment: Operation): void {
    this.memos.delete(amendment);
    this.amendments.set(amendment, amendment);
  }

  /** Takes note of a step that was decided no sooner than `askedAt`, and passes its outcomes on. */
  learn(operations: readonly Operation[], outcomes: Outcome[], askedAt: number): Outcome[] {
    const { memos, amendments } = this;
    const isRefused = outcomes.some(isRefusal) && isRepeatable(operations[0]);
    if (!isRefused && memos.size + amendments.size === 0) return outcomes;
    for (const [i, operation] of operations.entries()) {
      const { rule, amount, maxWaitMs } = operation;
      const amendment = amendments.get(operation);
      if (amendment === operation) amendments.delete(operation);
      if (amendment || !isQuestion(operation) || rule.algorithm.isHeld) continue;
      const [outcome, earlier] = [outcomes[i], memos.get(operation)];
      // A key that a flood shares with admitted calls, such as a global limit's, keeps its memo until that ends.
      const latestEnd = isRefused ? askedAt + LONGEST_MS : (earlier?.endsAt ?? askedAt);
      if (latestEnd <= askedAt || outcome.source !== 'storage') {
        memos.delete(operation);
        continue;
      }
      const endsAt = isRefusal(outcome) ? Math.min(latestEnd, askedAt + outcome.delayMs) : latestEnd;
      if (memos.size >= MOST_KEYS) memos.clear();
      const memo = { rule, outcome, amount, maxWaitMs, heardAt: this.clock.now(), endsAt };
      memos.set(earlier ? operation : ownRef(operation), memo);
    }
    return outcomes;
  }

  clear(): void {
    this.memos.clear();
  }
}
