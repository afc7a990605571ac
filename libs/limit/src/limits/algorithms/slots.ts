import { DUST } from '../../storage/key-state.js';
import type { Algorithm } from '../../storage/rule.js';

/** Nobody knows when a holder will finish, so a refusal names this time. */
const RETRY_AFTER_MS = 1000;

/** `spent` is the slots that are held, and `extra` those that are kept for replicas which have waited longer. */
export const slots: Algorithm = {
  isHeld: true,
  tag: () => 'n',

  advance() {},

  delay({ spent, extra }, { limit, tolerance }, cost) {
    if (cost > limit + tolerance) return Infinity;
    return cost > 0 && spent + extra + cost > limit + tolerance ? RETRY_AFTER_MS : 0;
  },

  charge(state, _rule, amount) {
    state.spent = state.spent + amount > DUST ? state.spent + amount : 0;
  },

  used: ({ spent }) => spent,
  idleIn: ({ spent }) => (spent > 0 ? Infinity : 0),
  resetIn: () => 0,
  // Holders keep their slots.
  reset() {},

  // On Redis a state also has this process's part: what it holds, and what it waits for. Kind 1 is a take.
  lua: `return {
    advance = function() end,
    delay = function(state, rule, cost)
      if cost > rule.limit + rule.tolerance then return huge end
      if cost == 0 or state.spent + state.extra + cost <= rule.limit + rule.tolerance then return 0 end
      if rule.kind == 1 and rule.maxWaitMs > 0 then state.wanted, state.asked = cost, true end
      return huge
    end,
    charge = function(state, rule, amount)
      state.spent = state.spent + amount > ${DUST} and state.spent + amount or 0
      state.held = state.held + amount > ${DUST} and state.held + amount or 0
      if amount > 0 and rule.maxWaitMs > 0 then state.wanted, state.since = 0, state.at end
    end,
    reset = function() end,
    idleIn = function(state)
      return state.lastsUntil - state.at
    end,
  }`,
};
