import type { Algorithm } from '../../storage/rule.js';
import { timeLeft, turns, WINDOWS_LUA } from './windows.js';

/** A quota that starts afresh with each window. */
export const fixedWindow: Algorithm = {
  tag: (periodMs) => `f${periodMs}`,

  advance(state, rule, now) {
    if (turns(rule, state.at, now) > 0) state.spent = 0;
  },

  delay(state, rule, cost) {
    const most = rule.limit + rule.tolerance;
    if (cost > most) return Infinity;
    return state.spent + cost > most ? timeLeft(rule, state.at) : 0;
  },

  charge(state, rule, amount, chargedAt) {
    if (amount > 0 || turns(rule, chargedAt, state.at) <= 0) state.spent = Math.max(0, state.spent + amount);
  },

  used: ({ spent }) => spent,
  idleIn: (state, rule) => (state.spent > 0 ? timeLeft(rule, state.at) : 0),

  lua: `${WINDOWS_LUA}
  return {
    advance = function(state, rule, now)
      if turns(rule, state.at, now) > 0 then state.spent = 0 end
    end,
    delay = function(state, rule, cost)
      local most = rule.limit + rule.tolerance
      if cost > most then return huge end
      return state.spent + cost > most and timeLeft(rule, state.at) or 0
    end,
    charge = function(state, rule, amount, chargedAt)
      if amount > 0 or turns(rule, chargedAt, state.at) <= 0 then state.spent = max(0, state.spent + amount) end
    end,
    idleIn = function(state, rule)
      return state.spent > 0 and timeLeft(rule, state.at) or 0
    end,
  }`,
};
