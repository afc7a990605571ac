import type { KeyState, Period } from '../../storage/key-state.js';
import type { Algorithm, Rule } from '../../storage/rule.js';

const DAY_MS = 86_400_000;
/** No period is shorter than this part of the longest. */
const SHORTEST = 7 / 8;

/** A guess that was as late as it can be has run past the real turn, once the key's own periods show that turn. */
function endOf({ startsAt, endsAt }: Period, current: Period, { isProvisional, periodMs }: Rule): number {
  const isOverrun =
    endsAt - startsAt === periodMs && !isProvisional && current.startsAt > startsAt + periodMs / 2;
  return isOverrun ? Math.min(endsAt, current.startsAt) : endsAt;
}

/**
 * With the key's own anchor unknown, the next turn is a guess, which a later lookup corrects. It is late, so as to give
 * no allowance too soon. A suspended key gets none, so its guess is early, and no period is offered for billing twice.
 */
function turn(state: KeyState, endedAt: number, current: Period, rule: Rule, now: number): void {
  const isSuspended = rule.limit === 0;
  const isKnown = !rule.isProvisional || (isSuspended && endedAt === current.startsAt);
  const guess = endedAt + rule.periodMs * (isSuspended ? SHORTEST : 1);
  const isGuessed = !isKnown && state.spent > 0 && now < guess;
  const isNext = isGuessed || (state.spent > 0 && endedAt >= current.startsAt);
  state.extra = isNext ? state.spent : 0;
  state.spent = 0;
  state.period = isNext ? { startsAt: endedAt, endsAt: isGuessed ? guess : current.endsAt } : current;
}

/**
 * A count for each day, week, month or year, and the last one's in `extra`. The state has its own period, so that a
 * changed anchor moves the next turn, and does not count as one.
 */
export const calendarWindow: Algorithm = {
  kind: 'window',
  isBilled: true,
  tag: (periodMs) => `c${Math.floor(periodMs / DAY_MS)}`,

  advance(state, rule, now) {
    const { period } = state;
    const current = rule.periods!.at(now);
    if (!period || state.spent + state.extra === 0) return void (state.period = current);
    const endsAt = endOf(period, current, rule);
    if (now >= endsAt) turn(state, endsAt, current, rule, now);
    else if (endsAt !== current.endsAt && !rule.isProvisional && now >= period.startsAt) {
      state.period = { startsAt: period.startsAt, endsAt: current.endsAt };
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
    const { startsAt } = state.period!;
    if (chargedAt >= startsAt) state.spent = Math.max(0, state.spent + amount);
    else if (chargedAt >= startsAt - rule.periodMs) state.extra = Math.max(0, state.extra + amount);
  },

  used: ({ spent }) => spent,
  resetIn: ({ at, period }) => period!.endsAt - at,
  reset: (state) => void (state.spent = 0),

  idleIn({ spent, extra, at, period }, { periodMs }) {
    if (spent > 0) return period!.endsAt + periodMs - at;
    return extra > 0 ? period!.endsAt - at : 0;
  },

  // `rule.startsAt` and `rule.endsAt` bound the present period. A state with no period has `endsAt` 0.
  lua: `return {
    advance = function(state, rule, now)
      local startsAt, endsAt, last = rule.startsAt, rule.endsAt, state.endsAt
      if last - state.startsAt == rule.periodMs and not rule.isProvisional
        and startsAt > state.startsAt + rule.periodMs / 2 then
        last = min(last, startsAt)
      end
      if last == 0 or state.spent + state.extra == 0 then
        state.startsAt, state.endsAt = startsAt, endsAt
      elseif now >= last then
        local isKnown = not rule.isProvisional or rule.limit == 0 and last == startsAt
        local guess = last + rule.periodMs * (rule.limit == 0 and ${SHORTEST} or 1)
        local isGuessed = not isKnown and state.spent > 0 and now < guess
        local isNext = isGuessed or state.spent > 0 and last >= startsAt
        state.spent, state.extra, state.changed = 0, isNext and state.spent or 0, true
        state.startsAt, state.endsAt = isNext and last or startsAt, isGuessed and guess or endsAt
      elseif last ~= endsAt and not rule.isProvisional and now >= state.startsAt then
        state.endsAt, state.changed = endsAt, true
      end
    end,
    delay = function(state, rule, cost)
      local most = rule.limit + rule.tolerance
      if cost > most then return huge end
      return state.spent + cost > most and state.endsAt - state.at or 0
    end,
    charge = function(state, rule, amount, chargedAt)
      if chargedAt >= state.startsAt then state.spent = max(0, state.spent + amount)
      elseif chargedAt >= state.startsAt - rule.periodMs then state.extra = max(0, state.extra + amount) end
    end,
    reset = function(state) state.spent = 0 end,
    idleIn = function(state, rule)
      if state.spent > 0 then return state.endsAt + rule.periodMs - state.at end
      return state.extra > 0 and state.endsAt - state.at or 0
    end,
  }`,
};
