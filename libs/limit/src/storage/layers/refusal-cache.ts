import { decide } from '../decide.js';
import { InstantTake } from '../instant-take.js';
import { KeyMap } from '../key-map.js';
import { KeyState } from '../key-state.js';
import { isQuestion, type Operation } from '../operation.js';
import { isRefusal, type Outcome } from '../outcome.js';
import type { Rule } from '../rule.js';
import { ownRef } from '../stored-key.js';
import type { Clock } from '../../time/clock.js';

const LONGEST_MS = 250;
const MOST_KEYS = 10_000;

/** What the storage last said of one key of a refused call. Times are the local clock's. */
interface Memo {
  readonly rule: Rule;
  readonly outcome: Outcome;
  readonly amount: number;
  readonly maxWaitMs: number;
  readonly heardAt: number;
  readonly endsAt: number;
}

/** A slot may be freed at any moment, so its refusal says nothing of the next. */
const isRepeatable = ({ kind, rule }: Operation): boolean => kind === 'take' && !rule.algorithm.isHeld;

const repeatsRefusal = (memo: Memo, amount: number, maxWaitMs: number): boolean =>
  isRefusal(memo.outcome) && memo.amount === amount && memo.maxWaitMs === maxWaitMs;

const holds = (memo: Memo, rule: Rule, localNow: number): boolean =>
  memo.rule === rule && localNow < memo.endsAt && localNow >= memo.heardAt;

/** Repeats a refusal for a moment, so that a flood does not reach the storage. It never admits. */
export class RefusalCache {
  private readonly memos = new KeyMap<Memo>();
  /** The latest amendment of each key that is on its way. Refusals that were decided before it are out of date. */
  private readonly amendments = new KeyMap<Operation>();
  private readonly instant = new InstantTake();

  constructor(readonly clock: Clock) {}

  /** Gives the outcomes if the step is sure to be refused. A charge, or the start of a block, is for the storage to make. */
  recall(operations: readonly Operation[]): Outcome[] | undefined {
    if (!isQuestion(operations[0])) {
      for (const operation of operations) {
        this.memos.delete(operation);
        this.amendments.set(operation, operation);
      }
      return undefined;
    }
    if (this.memos.size === 0 || !isRepeatable(operations[0])) return undefined;
    const localNow = this.clock.now();
    const memos = operations.flatMap((operation) => this.memoOf(operation, localNow) ?? []);
    if (
      memos.length < operations.length ||
      !memos.some((memo, i) => repeatsRefusal(memo, operations[i].amount, operations[i].maxWaitMs))
    )
      return undefined;
    const now = Math.max(...memos.map(({ outcome, heardAt }) => outcome.at + (localNow - heardAt)));
    const states = memos.map(({ outcome }) => new KeyState().load(outcome));
    const outcomes = decide(operations, states, now);
    return outcomes.some(isRefusal) && !states.some(({ changed }) => changed) ? outcomes : undefined;
  }

  /** `recall`, as `LimitStore.takeNow` needs it. */
  recallAlone(rule: Rule, key: string, amount: number): Outcome | undefined {
    const memo = this.memos.size > 0 ? this.memos.get({ rule, key }) : undefined;
    if (!memo || !repeatsRefusal(memo, amount, 0)) return undefined;
    const localNow = this.clock.now();
    if (!holds(memo, rule, localNow)) return undefined;
    const instant = this.instant.load(memo.outcome);
    const isDecided = instant.decide(rule, amount, false, instant.at + (localNow - memo.heardAt));
    return isDecided && !instant.changed ? instant : undefined;
  }

  /** Takes note of a step that was decided no sooner than `askedAt`. */
  learn(operations: readonly Operation[], outcomes: readonly Outcome[], askedAt: number): void {
    const { memos, amendments } = this;
    const isRefused = outcomes.some(isRefusal) && isRepeatable(operations[0]);
    if (!isRefused && memos.size + amendments.size === 0) return;
    for (const [i, operation] of operations.entries()) {
      const { rule, amount, maxWaitMs } = operation;
      if (this.isOutdated(operation) || rule.algorithm.isHeld) continue;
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
  }

  /** Takes note of a step that the storage has not decided. */
  forget(operations: readonly Operation[]): void {
    for (const operation of operations) {
      this.isOutdated(operation);
      this.memos.delete(operation);
    }
  }

  clear(): void {
    this.memos.clear();
  }

  private memoOf(operation: Operation, localNow: number): Memo | undefined {
    const memo = this.memos.get(operation);
    return memo && holds(memo, operation.rule, localNow) ? memo : undefined;
  }

  /** Whether it is an amendment, or was sent before one. */
  private isOutdated(operation: Operation): boolean {
    const amendment = this.amendments.get(operation);
    if (amendment === operation) this.amendments.delete(operation);
    return amendment !== undefined || !isQuestion(operation);
  }
}
