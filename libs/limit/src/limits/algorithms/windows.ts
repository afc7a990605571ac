import type { Rule } from '../../storage/rule.js';

// Windows are aligned to the epoch, so a day's window turns at 00:00 UTC.

/** How many times the window turned between two instants. */
export const turns = ({ periodMs }: Rule, from: number, to: number): number =>
  Math.floor(to / periodMs) - Math.floor(from / periodMs);

/** Milliseconds until the window turns. */
export const timeLeft = ({ periodMs }: Rule, at: number): number =>
  (Math.floor(at / periodMs) + 1) * periodMs - at;

export const WINDOWS_LUA = `
  local function turns(rule, from, to)
    return floor(to / rule.periodMs) - floor(from / rule.periodMs)
  end
  local function timeLeft(rule, at)
    return (floor(at / rule.periodMs) + 1) * rule.periodMs - at
  end`;
