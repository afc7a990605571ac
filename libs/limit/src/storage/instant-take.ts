import { advance } from './decide.js';
import { KeyState } from './key-state.js';
import type { Outcome, Ruling } from './outcome.js';
import type { Rule } from './rule.js';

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
