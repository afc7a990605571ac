import { decide, decideAlone } from '../decide.js';
import { IDLE, KeyState, type StoredState } from '../key-state.js';
import { KeyStates } from '../memory/key-states.js';
import { altered, isQuestion, type KeyRef, type Operation, operationOn } from '../operation.js';
import { type Outcome, revised } from '../outcome.js';
import { perRule } from '../rule.js';
import type { Clock } from '../../time/clock.js';
import type { Batch } from './batch.js';
import type { Leases } from './leases.js';

const MOST_HEARD = 100_000;
const MOST_OWN = 1_000_000;

/** The part of a rule that one replica enforces. It always has room for one call. */
const shareOf = perRule((rule) => {
  const { localShare, count, limit } = rule;
  const sharedLimit = Math.max(Math.min(limit, 1), Number((limit * localShare).toPrecision(15)));
  return localShare === 1 ? rule : { ...rule, count: count * localShare, limit: sharedLimit };
});

function localOf(operation: Operation): Operation {
  const { kind, rule, amount, origin } = operation;
  if (rule.onStorageError !== 'local') return altered(operation, { amount: kind === 'block' ? amount : 0 });
  const share = shareOf(rule);
  // What the storage charged counts here at the size of the share, and so does its correction.
  if (origin?.source === 'storage')
    return altered(operation, { rule: share, amount: amount * rule.localShare });
  // A cost that the whole limit has room for must not be told that it can never pass.
  const isOversized = kind === 'take' && amount > share.limit && amount <= rule.limit;
  return altered(operation, { rule: share, amount: isOversized ? share.limit : amount });
}

/** An oversized cost is admitted as the whole share, and then owes the rest, since its correction will be in full. */
function chargedInFull(asked: Operation, local: Operation, state: KeyState, outcome: Outcome): Outcome {
  const { kind, rule } = local;
  const rest = asked.amount - local.amount;
  if (kind !== 'take' || rest === 0 || outcome.verdict !== 'charged' || rule.onStorageError !== 'local')
    return outcome;
  const settled = decideAlone(operationOn(local, 'settle', rest, outcome), state, state.at);
  return revised(settled, { source: outcome.source, delayMs: outcome.delayMs });
}

/** Slots are counted by their holder, so only a block is kept of them here. */
const keptOf = (outcome: Outcome): Outcome =>
  outcome.rule.algorithm.isHeld
    ? revised(outcome, { spent: 0, extra: 0, idleInMs: outcome.blocked })
    : outcome;

/**
 * Decides in this process while the storage is unavailable. A key starts from the more spent of two states: the last that
 * the storage told of, and the one that earlier local decisions left. So a key that it has met gets no fresh allowance.
 */
export class LocalFallback {
  private readonly heard: KeyStates;
  private readonly own: KeyStates;
  /** By how much the storage's clock, which the states go by, is ahead of the app's. */
  private skewMs = 0;

  constructor(
    readonly clock: Clock,
    private readonly leases: Leases,
  ) {
    this.heard = new KeyStates(clock, MOST_HEARD);
    this.own = new KeyStates(clock, MOST_OWN);
  }

  storageTimeAt(localTime: number): number {
    return localTime + this.skewMs;
  }

  /** Takes in what the storage answers to a batch that is leaving now. */
  follow({ cells, listeners }: Batch): void {
    const sentAt = this.clock.now();
    listeners.push((hasRun) => {
      if (!hasRun) return;
      const now = this.clock.now();
      const { at } = cells[0].outcome;
      // The storage read its clock at some time between the two, so a skew that fits that stays.
      this.skewMs = Math.min(Math.max(this.skewMs, at - now), at - sentAt);
      for (const { operation, outcome } of cells) this.heard.put(operation, keptOf(outcome), true, now);
    });
  }

  /** Applies each limit's `onStorageError`. Under `'allow'` nothing is counted, and only a block made here refuses. */
  decide(operations: readonly Operation[]): Outcome[] {
    const localNow = this.clock.now();
    const now = this.storageTimeAt(localNow);
    const isDenied = operations.some(
      (operation) => isQuestion(operation) && operation.rule.onStorageError === 'deny',
    );
    const local = operations.map((operation) =>
      isDenied ? operationOn(operation, 'check') : localOf(operation),
    );
    const states = local.map((operation) => this.stateOf(operation, now));
    for (const operation of operations)
      if (operation.origin?.source === 'storage') this.amend(this.heard, operation);
    return decide(local, states, now, 'fallback').map((decided, i) => {
      const outcome = chargedInFull(operations[i], local[i], states[i], decided);
      const { onStorageError } = outcome.rule;
      if (states[i].changed || this.own.has(local[i]))
        this.own.put(local[i], keptOf(outcome), true, localNow);
      if (onStorageError === 'local') return outcome;
      const isUnavailable = isDenied && onStorageError === 'deny' && outcome.verdict !== 'refused';
      return revised(outcome, { source: 'policy', verdict: isUnavailable ? 'unavailable' : outcome.verdict });
    });
  }

  /** For a `reset` or an `unblock` that the storage does not get now. Gives what it had last said of the key. */
  lift(operation: Operation): StoredState {
    const known = this.heard.stateOf(operation);
    this.amend(this.heard, operation);
    this.liftOwn(operation);
    return known;
  }

  /** For one that is on its way to the storage, whose answer will tell the rest. */
  liftOwn(operation: Operation): void {
    this.amend(this.own, altered(operation, { rule: shareOf(operation.rule) }));
  }

  /** The storage has what was done here and is its to keep: a block, and usage that is billed. */
  forget(ref: KeyRef): void {
    if (ref.rule.algorithm.isBilled) this.own.delete(ref);
    else this.liftOwn(operationOn(ref, 'unblock'));
  }

  stop(): void {
    this.heard.stop();
    this.own.stop();
  }

  private amend(keys: KeyStates, operation: Operation): void {
    if (!keys.has(operation)) return;
    const now = this.clock.now();
    keys.put(operation, decideAlone(operation, keys.stateOf(operation), this.storageTimeAt(now)), true, now);
  }

  private stateOf(ref: KeyRef, now: number): KeyState {
    const { rule } = ref;
    const [heard, own] = [this.heard.stateOf(ref), this.own.stateOf(ref)];
    if (rule.onStorageError !== 'local') heard.load({ ...IDLE, period: heard.period });
    heard.spent *= rule.localShare;
    heard.extra *= rule.localShare;
    for (const state of [heard, own]) decideAlone(operationOn(ref, 'check'), state, now);
    const state = new KeyState().load(
      rule.algorithm.used(own, rule) > rule.algorithm.used(heard, rule) ? own : heard,
    );
    state.blocked = Math.max(heard.blocked, own.blocked);
    if (rule.algorithm.isHeld && rule.onStorageError === 'local') state.spent = this.leases.countOf(ref);
    return state;
  }
}
