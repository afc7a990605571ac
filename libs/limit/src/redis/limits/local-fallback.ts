import { decide, decideAlone } from '../../storage/decide.js';
import { KeyState } from '../../storage/key-state.js';
import { KeyStates } from '../../storage/memory/key-states.js';
import { isQuestion, type KeyRef, type Operation, operationOn } from '../../storage/operation.js';
import { type Outcome, revised } from '../../storage/outcome.js';
import type { Rule } from '../../storage/rule.js';
import type { Clock } from '../../time/clock.js';
import type { Cell } from './batch.js';

const MOST_HEARD = 100_000;
const MOST_OWN = 1_000_000;

const shares = new WeakMap<Rule, Rule>();

/** The part of a rule that one replica enforces. It always has room for one call. */
function shareOf(rule: Rule): Rule {
  const { localShare, count, limit } = rule;
  if (localShare === 1) return rule;
  if (!shares.has(rule)) {
    const sharedLimit = Math.max(Math.min(limit, 1), Number((limit * localShare).toPrecision(15)));
    shares.set(rule, { ...rule, count: count * localShare, limit: sharedLimit });
  }
  return shares.get(rule)!;
}

function localOf({ kind, key, rule, amount, maxWaitMs, origin }: Operation): Operation {
  if (rule.onStorageError !== 'local')
    return { kind, key, rule, amount: kind === 'block' ? amount : 0, maxWaitMs, origin };
  const share = shareOf(rule);
  // What Redis charged counts here at the size of the share, and so does its correction.
  if (origin?.source === 'storage')
    return { kind, key, rule: share, amount: amount * rule.localShare, maxWaitMs, origin };
  // A cost that the whole limit has room for must not be told that it can never pass.
  const isOversized = kind === 'take' && amount > share.limit && amount <= rule.limit;
  return { kind, key, rule: share, amount: isOversized ? share.limit : amount, maxWaitMs, origin };
}

/** Slots are counted by their holder, so only a block is kept of them here. */
const keptOf = (outcome: Outcome): Outcome =>
  outcome.rule.algorithm.kind === 'slots'
    ? revised(outcome, { spent: 0, extra: 0, idleInMs: outcome.blocked })
    : outcome;

/**
 * Decides in this process while Redis is unavailable. A key starts from the more spent of two states: the last that
 * Redis told of, and the one that earlier local decisions left. So no outage hands out a fresh allowance.
 */
export class LocalFallback {
  private readonly heard: KeyStates;
  private readonly own: KeyStates;
  /** By how much Redis's clock, which the states go by, is ahead of the app's. */
  private skewMs = 0;

  constructor(
    private readonly clock: Clock,
    private readonly slotsHeld: (ref: KeyRef) => number,
  ) {
    this.heard = new KeyStates(clock, MOST_HEARD);
    this.own = new KeyStates(clock, MOST_OWN);
  }

  remember(cells: readonly Cell[]): void {
    const now = this.clock.now();
    this.skewMs = cells[0].outcome.at - now;
    for (const { operation, outcome } of cells) {
      if (operation.rule.onStorageError === 'local') this.heard.put(operation, keptOf(outcome), true, now);
    }
  }

  /** Applies each limit's `onStorageError`. Under `'allow'` nothing is counted, and only a block made here refuses. */
  decide(operations: readonly Operation[]): Outcome[] {
    const localNow = this.clock.now();
    const now = localNow + this.skewMs;
    const isDenied = operations.some(
      (operation) => isQuestion(operation) && operation.rule.onStorageError === 'deny',
    );
    const local = operations.map((operation) =>
      isDenied ? operationOn(operation, 'check') : localOf(operation),
    );
    const states = local.map((operation) => this.stateOf(operation, now));
    for (const operation of operations)
      if (operation.origin?.source === 'storage') this.amend(this.heard, operation);
    return decide(local, states, now, 'fallback').map((outcome, i) => {
      const { onStorageError } = outcome.rule;
      if (states[i].changed || this.own.has(local[i]))
        this.own.put(local[i], keptOf(outcome), true, localNow);
      if (onStorageError === 'local') return outcome;
      const isUnavailable = isDenied && onStorageError === 'deny' && outcome.verdict !== 'refused';
      return revised(outcome, { source: 'policy', verdict: isUnavailable ? 'unavailable' : outcome.verdict });
    });
  }

  /** A `reset` or an `unblock` holds for both states, wherever it is decided. */
  lift(operation: Operation): void {
    this.amend(this.heard, operation);
    this.amend(this.own, operation);
  }

  /** Redis has a block that was made here, and will tell if it is lifted. */
  forgetBlock(ref: KeyRef): void {
    this.amend(this.own, operationOn(ref, 'unblock'));
  }

  /** Redis has all the usage that was counted here. */
  forget(ref: KeyRef): void {
    this.own.delete(ref);
  }

  stop(): void {
    this.heard.stop();
    this.own.stop();
  }

  private amend(keys: KeyStates, operation: Operation): void {
    if (!keys.has(operation)) return;
    const now = this.clock.now();
    const rule = keys === this.own ? shareOf(operation.rule) : operation.rule;
    const outcome = decideAlone({ ...operation, rule }, keys.stateOf(operation), now + this.skewMs);
    keys.put(operation, outcome, true, now);
  }

  private stateOf(ref: KeyRef, now: number): KeyState {
    const { rule } = ref;
    const [heard, own] = [this.heard.stateOf(ref), this.own.stateOf(ref)];
    heard.spent *= rule.localShare;
    heard.extra *= rule.localShare;
    for (const state of [heard, own]) decideAlone(operationOn(ref, 'check'), state, now);
    const state = new KeyState().load(
      rule.algorithm.used(own, rule) > rule.algorithm.used(heard, rule) ? own : heard,
    );
    state.blocked = Math.max(heard.blocked, own.blocked);
    if (rule.algorithm.kind === 'slots' && rule.onStorageError === 'local') state.spent = this.slotsHeld(ref);
    return state;
  }
}
