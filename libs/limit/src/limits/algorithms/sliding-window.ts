import type { Algorithm } from '../../storage/rule.js';
import { timeLeft, turns, WINDOWS_LUA } from './windows.js';

/** This window's count plus the previous one's, `extra`, weighted by how much of it still overlaps. */
export const slidingWindow: Algorithm = {
  tag: (periodMs) => `s${periodMs}`,

  advance(state, rule, now) {
    const turned = turns(rule, state.at, now);
    if (turned === 0) return;
    state.extra = turned === 1 ? state.spent : 0;
    state.spent = 0;
  },

  delay({ spent, extra, at }, rule, cost) {
    const room = rule.limit + rule.tolerance - cost;
    if (room < 0) return Infinity;
    // If this window alone is too full, it has to become the previous one and fade.
    if (spent > room) return timeLeft(rule, at) + rule.periodMs - (room * rule.periodMs) / spent;
    return extra > 0 ? Math.max(0, timeLeft(rule, at) - ((room - spent) * rule.periodMs) / extra) : 0;
  },

  charge(state, rule, amount, chargedAt) {
    const turned = amount > 0 ? 0 : turns(rule, chargedAt, state.at);
    if (turned <= 0) state.spent = Math.max(0, state.spent + amount);
    else if (turned === 1) state.extra = Math.max(0, state.extra + amount);
  },

  used: ({ spent, extra, at }, rule) => spent + (extra * timeLeft(rule, at)) / rule.periodMs,

  idleIn({ spent, extra, at }, rule) {
    if (spent > 0) return timeLeft(rule, at) + rule.periodMs;
    return extra > 0 ? timeLeft(rule, at) : 0;
  },

  lua: `${WINDOWS_LUA}
  return {
    advance = function(state, rule, now)
      local turned = turns(rule, state.at, now)
      if turned == 0 then return end
      state.extra = turned == 1 and state.spent or 0
      state.spent = 0
    end,
    delay = function(state, rule, cost)
      local room, left = rule.limit + rule.tolerance - cost, timeLeft(rule, state.at)
      if room < 0 then return huge end
      if state.spent > room then return left + rule.periodMs - room * rule.periodMs / state.spent end
      return state.extra > 0 and max(0, left - (room - state.spent) * rule.periodMs / state.extra) or 0
    end,
    charge = function(state, rule, amount, chargedAt)
      local turned = amount > 0 and 0 or turns(rule, chargedAt, state.at)
      if turned <= 0 then state.spent = max(0, state.spent + amount)
      elseif turned == 1 then state.extra = max(0, state.extra + amount) end
    end,
    idleIn = function(state, rule)
      if state.spent > 0 then return timeLeft(rule, state.at) + rule.periodMs end
      return state.extra > 0 and timeLeft(rule, state.at) or 0
    end,
  }`,
};
