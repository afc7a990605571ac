// The Redis storage has a Lua twin of this file.
import { chargeTimeOf, KeyState } from './key-state.js';
import { isQuestion, type KeyRef, type Operation, operationOn } from './operation.js';
import { Outcome, type Ruling, type Source } from './outcome.js';
import type { Rule } from './rule.js';

/**
 * Carries out operations on their keys' states as one step: every take is charged, or none is.
 * What is billed goes by `wallNow`.
 */
export function decide(
  operations: readonly Operation[],
  states: readonly KeyState[],
  now: number,
  source: Source = 'storage',
  wallNow = now,
): Outcome[] {
  const delays: number[] = [];
  let isVetoed = false;
  for (let i = 0; i < operations.length; i++) {
    const operation = operations[i];
    advance(operation.rule, states[i], operation.rule.algorithm.isBilled ? wallNow : now);
    delays.push(delayOf(operation, states[i]));
    isVetoed ||= refuses(operation, states[i], delays[i]);
  }
  return operations.map((operation, i) => conclude(operation, states[i], delays[i], isVetoed, source));
}

/** `decide` for a step of one operation, without the lists. */
export function decideAlone(operation: Operation, state: KeyState, now: number): Outcome {
  advance(operation.rule, state, now);
  return conclude(operation, state, delayOf(operation, state), false, 'storage');
}

/**
 * The short way to decide a lone take from a rate, which makes no object. A store has one of these for all such
 * takes: it loads a key's state into it, and the caller reads the outcome before it makes another.
 */
export class InstantTake extends KeyState implements Outcome {
  readonly source = 'storage';
  verdict: Ruling = 'passed';
  rule!: Rule;
  delayMs = 0;
  idleInMs = 0;

  /** Gives false if it takes `decide`, to reserve a turn or to begin a block. */
  decide(rule: Rule, amount: number, mayWait: boolean, now: number): boolean {
    const { algorithm } = rule;
    advance(rule, this, now);
    const delayMs = rule.limit === 0 ? Infinity : algorithm.delay(this, rule, amount);
    if (delayMs === 0 && this.blocked === 0) {
      algorithm.charge(this, rule, amount, Infinity);
      this.changed = true;
      this.verdict = 'charged';
    } else if (mayWait || (rule.blockForMs > 0 && this.blocked === 0)) return false;
    else this.verdict = 'refused';
    this.rule = rule;
    this.delayMs = Math.max(delayMs, this.blocked);
    this.idleInMs = Math.max(algorithm.idleIn(this, rule), this.blocked);
    return true;
  }
}

/** The outcome where no store was asked, as for a key that is idle. */
export const undecided = (ref: KeyRef, now: number): Outcome =>
  decide([operationOn(ref, 'check')], [new KeyState()], now, 'none')[0];

export function advance(rule: Rule, state: KeyState, now: number): void {
  if (now < state.at) {
    // Time stepped back: the key gains nothing, and goes on from the new time.
    state.at = now;
    state.changed = true;
  }
  rule.algorithm.advance(state, rule, now);
  if (state.blocked > 0) {
    state.blocked = Math.max(0, state.blocked - (now - state.at));
    // Or a clock that steps back would bring the block back.
    state.changed ||= state.blocked === 0;
  }
  state.at = now;
}

function delayOf({ kind, rule, amount }: Operation, state: KeyState): number {
  if (kind !== 'take' && kind !== 'peek') return 0;
  return rule.limit === 0 ? Infinity : rule.algorithm.delay(state, rule, amount);
}

const patienceOf = ({ rule, maxWaitMs }: Operation): number => (rule.algorithm.reservesTurns ? maxWaitMs : 0);

const refuses = (operation: Operation, state: KeyState, delayMs: number): boolean =>
  (state.blocked > 0 || delayMs > patienceOf(operation)) && isQuestion(operation);

function conclude(
  operation: Operation,
  state: KeyState,
  delayMs: number,
  isVetoed: boolean,
  source: Source,
): Outcome {
  const { kind, rule } = operation;
  let verdict: Ruling = 'passed';
  if (refuses(operation, state, delayMs)) {
    if (state.blocked === 0 && mayStartBlock(operation)) {
      state.blocked = rule.blockForMs;
      state.changed = true;
    }
    verdict = 'refused';
    delayMs = Math.max(delayMs - patienceOf(operation), state.blocked);
  } else if (kind === 'take' && !isVetoed) {
    rule.algorithm.charge(state, rule, operation.amount, Infinity);
    state.changed = true;
    verdict = 'charged';
  } else if (!isQuestion(operation)) {
    verdict = amend(operation, state);
  }
  const idleInMs = Math.max(rule.algorithm.idleIn(state, rule), state.blocked);
  return new Outcome(verdict, source, rule, state, delayMs, idleInMs);
}

/** Whether its refusal would. A caller that goes on to wait for a slot has not been turned away yet. */
export const mayStartBlock = ({ kind, rule, maxWaitMs }: Operation): boolean =>
  rule.blockForMs > 0 && kind === 'take' && !(rule.algorithm.isHeld && maxWaitMs > 0);

function amend({ kind, rule, amount, origin }: Operation, state: KeyState): Ruling {
  const { algorithm } = rule;
  state.changed = true;
  if (kind === 'block') state.blocked = Math.max(state.blocked, amount);
  else if (kind === 'unblock' || kind === 'reset') state.blocked = 0;
  if (kind === 'reset' && algorithm.reset) algorithm.reset(state);
  else if (kind === 'reset') state.spent = state.extra = 0;
  if (!origin) return 'passed';

  // Any later reservation would have put off the moment at which the key is idle.
  const idleInMs = state.at - origin.at + algorithm.idleIn(state, rule);
  if (kind === 'cancel' && idleInMs > origin.idleInMs * (1 + 1e-12) + 1e-6) return 'passed';
  algorithm.charge(state, rule, amount, chargeTimeOf(origin));
  return 'charged';
}
