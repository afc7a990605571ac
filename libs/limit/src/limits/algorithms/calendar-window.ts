import { DAY_MS } from '../../config/values.js';
import {
  chargeTimeOf,
  countOf,
  type KeyPeriod,
  type KeyState,
  type Period,
} from '../../storage/key-state.js';
import type { Algorithm, CalendarPeriod, Rule } from '../../storage/rule.js';

/** No period is shorter than this part of the longest. */
const SHORTEST = 7 / 8;

/** Release 1.1 stored the longest period for a key whose anchor it did not know. That ends at the key's own turn. */
function endOf({ startsAt, endsAt }: Period, current: Period, { isProvisional, periodMs }: Rule): number {
  const isOverrun =
    endsAt - startsAt === periodMs && !isProvisional && current.startsAt > startsAt + periodMs / 2;
  return isOverrun ? Math.min(endsAt, current.startsAt) : endsAt;
}

/** Moves the key into a period. Its last reset goes along while there is a count that it could bear on. */
function enter(state: KeyState, period: Period): void {
  const resetAt = state.period?.resetAt;
  const isKept = resetAt !== undefined && (resetAt >= period.startsAt || state.extra > 0);
  state.period = isKept ? { startsAt: period.startsAt, endsAt: period.endsAt, resetAt } : period;
}

/** A suspended key whose anchor is not given shows its last count for the shortest period, and so on one invoice. */
function turn(state: KeyState, endedAt: number, current: CalendarPeriod, rule: Rule, now: number): void {
  const isAdrift = rule.isProvisional && endedAt !== current.startsAt;
  const shownUntil = endedAt + rule.periodMs * SHORTEST;
  const isNext = state.spent > 0 && (isAdrift ? now < shownUntil : endedAt > current.priorStartsAt);
  state.extra = isNext ? state.spent : 0;
  state.spent = 0;
  const followsOn = isNext && (isAdrift || endedAt > current.startsAt);
  enter(state, followsOn ? { startsAt: endedAt, endsAt: isAdrift ? shownUntil : current.endsAt } : current);
}

const wasReset = ({ startsAt, resetAt = -Infinity }: KeyPeriod): boolean => resetAt >= startsAt;

/**
 * A count for each day, week, month or year, and the last one's in `extra`. The state has its own period. When the
 * anchor changes, that runs on to a turn of the new calendar, so that every call is on an invoice.
 */
export const calendarWindow: Algorithm = {
  isBilled: true,
  tag: (periodMs) => `c${Math.floor(periodMs / DAY_MS)}`,

  advance(state, rule, now) {
    const { period } = state;
    const current = rule.periods!.at(now);
    if (!period || state.spent + state.extra === 0) return enter(state, current);
    const endsAt = endOf(period, current, rule);
    const runsOn = !rule.isProvisional && !rule.isJustSet && state.spent > 0 && endsAt > current.startsAt;
    // A clock that was far ahead must not hold the key for all that time.
    if (now < period.startsAt - rule.periodMs) state.period = current;
    else if (now >= endsAt && !runsOn) turn(state, endsAt, current, rule, now);
    else if (endsAt !== current.endsAt && !rule.isProvisional && now >= period.startsAt) {
      // An invoice for the end that has passed must not show the period before it again.
      if (now >= endsAt) state.extra = 0;
      state.period = { ...period, endsAt: current.endsAt };
    }
    if (period !== state.period) state.changed = true;
  },

  delay({ spent, at, period }, rule, cost) {
    const most = rule.limit + rule.tolerance;
    if (cost > most) return Infinity;
    return spent + cost > most ? period!.endsAt - at : 0;
  },

  // What is billed must stay in the period of its call, whenever it is settled.
  charge(state, rule, amount, chargedAt) {
    const count = countOf(state.period!, rule.periodMs, chargedAt);
    if (count === 'spent') state.spent = Math.max(0, state.spent + amount);
    else if (count) state.extra = Math.max(0, state.extra + amount);
  },

  used: ({ spent }) => spent,
  resetIn: ({ at, period }) => period!.endsAt - at,

  reset(state) {
    state.spent = 0;
    state.period = { ...state.period!, resetAt: chargeTimeOf(state) };
  },

  idleIn({ spent, extra, at, period }, { periodMs }) {
    if (spent > 0) return period!.endsAt + periodMs - at;
    return extra > 0 || wasReset(period!) ? period!.endsAt - at : 0;
  },

  // The rule has the bounds of the present period. A state with no period has `endsAt` 0. `spentBefore` is the
  // part of `spent` that this batch did not charge.
  lua: `local function enter(state, startsAt, endsAt)
    if state.resetAt < startsAt and state.extra == 0 then state.resetAt = -huge end
    state.startsAt, state.endsAt = startsAt, endsAt
  end
  local function countOf(state, rule, chargedAt)
    if chargedAt >= state.startsAt then return chargedAt >= state.resetAt and 'spent' end
    local wasReset = chargedAt < state.resetAt and state.resetAt < state.startsAt
    return chargedAt >= state.startsAt - rule.periodMs and not wasReset and 'extra'
  end
  return {
    countOf = countOf,
    advance = function(state, rule, now)
      local startsAt, endsAt, last = rule.startsAt, rule.endsAt, state.endsAt
      if last == 0 or state.spent + state.extra == 0 then return enter(state, startsAt, endsAt) end
      if last - state.startsAt == rule.periodMs and not rule.isProvisional
        and startsAt > state.startsAt + rule.periodMs / 2 then
        last = min(last, startsAt)
      end
      local runsOn = not rule.isProvisional and not rule.isJustSet and state.spent > 0 and last > startsAt
      if now < state.startsAt - rule.periodMs then
        state.startsAt, state.endsAt, state.resetAt, state.changed = startsAt, endsAt, -huge, true
      elseif now >= last and not runsOn then
        local isAdrift, shownUntil = rule.isProvisional and last ~= startsAt, last + rule.periodMs * ${SHORTEST}
        local isNext = state.spent > 0 and (isAdrift and now < shownUntil or not isAdrift and last > rule.priorStartsAt)
        state.spent, state.extra, state.changed = 0, isNext and state.spent or 0, true
        if isNext and (isAdrift or last > startsAt) then enter(state, last, isAdrift and shownUntil or endsAt)
        else enter(state, startsAt, endsAt) end
      elseif last ~= endsAt and not rule.isProvisional and now >= state.startsAt then
        if now >= last then state.extra = 0 end
        state.endsAt, state.changed = endsAt, true
      end
    end,
    delay = function(state, rule, cost)
      local most = rule.limit + rule.tolerance
      if cost > most then return huge end
      return state.spent + cost > most and state.endsAt - state.at or 0
    end,
    charge = function(state, rule, amount, chargedAt)
      local count = countOf(state, rule, chargedAt)
      if count then state[count] = max(0, state[count] + amount) end
    end,
    reset = function(state)
      state.spent, state.spentBefore, state.resetAt = 0, 0, max(state.at, state.startsAt, state.resetAt)
    end,
    idleIn = function(state, rule)
      if state.spent > 0 then return state.endsAt + rule.periodMs - state.at end
      return (state.extra > 0 or state.resetAt >= state.startsAt) and state.endsAt - state.at or 0
    end,
  }`,
};
