import type { Algorithm, Rule } from '../../storage/rule.js';

/** The permits that take a bucket from cold to fully warm. */
const fullWarmth = ({ warmUpMs, count, periodMs }: Rule): number => (warmUpMs * count) / periodMs;

/**
 * What the first `warmth` permits after an idle spell cost on top of their number, where `full` permits is fully warm.
 * A cold permit costs three, and the price falls evenly to one at half warmth: Guava's curve with cold factor 3.
 */
function surcharge(warmth: number, full: number): number {
  const climbed = Math.min(warmth, full / 2);
  return 2 * climbed - (2 * climbed * climbed) / full;
}

/**
 * A call goes once the calls before it have drained, and the next one waits for its cost. `extra` is the warmth.
 * That counts on beyond full until the bucket is empty, so that a refund undoes exactly what its charge did.
 */
export const leakyBucket: Algorithm = {
  reservesTurns: true,
  tag: () => 'l',

  advance(state, rule, now) {
    const left = state.spent - ((now - state.at) * rule.count) / rule.periodMs;
    state.spent = Math.max(0, left);
    // It cools only while it is empty.
    if (left < 0) state.extra = Math.max(0, Math.min(state.extra, fullWarmth(rule)) + left);
  },

  delay({ spent }, { count, periodMs, limit, tolerance }) {
    const ahead = spent - (limit - 1) - tolerance;
    return ahead > 0 ? (ahead * periodMs) / count : 0;
  },

  charge(state, rule, amount) {
    const full = fullWarmth(rule);
    const warmth = full > 0 ? Math.max(0, state.extra + amount) : 0;
    const price = full > 0 ? amount + surcharge(warmth, full) - surcharge(state.extra, full) : amount;
    state.spent = Math.max(0, state.spent + price);
    state.extra = warmth;
  },

  used: ({ spent }) => spent,
  idleIn: ({ spent, extra }, rule) =>
    ((spent + Math.min(extra, fullWarmth(rule))) * rule.periodMs) / rule.count,

  lua: `local function fullWarmth(rule)
    return rule.warmUpMs * rule.count / rule.periodMs
  end
  local function surcharge(warmth, full)
    local climbed = min(warmth, full / 2)
    return 2 * climbed - 2 * climbed * climbed / full
  end
  return {
    advance = function(state, rule, now)
      local left = state.spent - (now - state.at) * rule.count / rule.periodMs
      state.spent = max(0, left)
      if left < 0 then state.extra = max(0, min(state.extra, fullWarmth(rule)) + left) end
    end,
    delay = function(state, rule)
      local ahead = state.spent - (rule.limit - 1) - rule.tolerance
      return ahead > 0 and ahead * rule.periodMs / rule.count or 0
    end,
    charge = function(state, rule, amount)
      local full = fullWarmth(rule)
      local warmth = full > 0 and max(0, state.extra + amount) or 0
      local price = full > 0 and amount + surcharge(warmth, full) - surcharge(state.extra, full) or amount
      state.spent = max(0, state.spent + price)
      state.extra = warmth
    end,
    idleIn = function(state, rule)
      return (state.spent + min(state.extra, fullWarmth(rule))) * rule.periodMs / rule.count
    end,
  }`,
};
