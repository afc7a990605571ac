import type { Algorithm } from '../../storage/rule.js';

/** Starts full and refills smoothly. The caller pays first. */
export const tokenBucket: Algorithm = {
  reservesTurns: true,
  tag: () => 't',

  advance(state, { count, periodMs }, now) {
    state.spent = Math.max(0, state.spent - ((now - state.at) * count) / periodMs);
  },

  delay({ spent }, { count, periodMs, limit, tolerance }, cost) {
    if (cost > limit + tolerance) return Infinity;
    const lacking = spent + cost - limit - tolerance;
    return lacking > 0 ? (lacking * periodMs) / count : 0;
  },

  charge(state, _rule, amount) {
    state.spent = Math.max(0, state.spent + amount);
  },

  used: ({ spent }) => spent,
  idleIn: ({ spent }, { count, periodMs }) => (spent * periodMs) / count,

  lua: `return {
    advance = function(state, rule, now)
      local left = state.spent - (now - state.at) * rule.count / rule.periodMs
      state.spent = left > 0 and left or 0
    end,
    delay = function(state, rule, cost)
      if cost > rule.limit + rule.tolerance then return huge end
      local lacking = state.spent + cost - rule.limit - rule.tolerance
      return lacking > 0 and lacking * rule.periodMs / rule.count or 0
    end,
    charge = function(state, rule, amount)
      local spent = state.spent + amount
      state.spent = spent > 0 and spent or 0
    end,
    idleIn = function(state, rule)
      return state.spent * rule.periodMs / rule.count
    end,
  }`,
};
