import { CENTURY_MS } from '../../config/values.js';
import { ALGORITHMS } from '../../limits/algorithms/index.js';
import { STATE_BYTES, TEST_SLACK_MS } from '../../storage/backend/value-layout.js';
import { chargeTimeOf } from '../../storage/key-state.js';
import type { Operation } from '../../storage/operation.js';
import { perRule } from '../../storage/rule.js';
import { Script } from '../connection/script.js';
import { AMEND, CALENDAR_FORMAT, PLAIN_FORMAT, SLOTS_FORMAT } from './value-formats.js';

const algorithms = Object.values(ALGORITHMS);
/** Questions come first. */
const KINDS: Record<Operation['kind'], number> = {
  take: 1,
  peek: 2,
  check: 3,
  settle: 4,
  cancel: 5,
  block: 6,
  unblock: 7,
  reset: 8,
  withdraw: 9,
};
/** The fields of a rule that Lua can read. */
const RULE_FIELDS = [
  'count',
  'periodMs',
  'limit',
  'tolerance',
  'warmUpMs',
  'blockForMs',
  'isProvisional',
  'isJustSet',
] as const;
const ACTION_FIELDS = [
  'kind',
  'amount',
  'maxWaitMs',
  'originAt',
  'originIdleIn',
  'priorStartsAt',
  'startsAt',
  'endsAt',
];

/** An action has the fields of its rule too, and stands in for it. */
const ACTION_AT_CURSOR = [...RULE_FIELDS, ...ACTION_FIELDS]
  .map((field, i) => `${field} = input[cursor + ${i + 1}]`)
  .join(', ');

/** It is pasted in and not called, as a script makes its functions anew on every run. */
const ADVANCE = `if now < state.at then state.at, state.changed = now, true end
  action.algorithm.advance(state, action, now)
  if state.blocked > 0 then
    state.blocked = max(0, state.blocked - (now - state.at))
    state.changed = state.changed or state.blocked == 0
  end
  state.at, state.action = now, action`;

const IDLE_VALUE = `'${'\\0'.repeat(STATE_BYTES)}'`;

/**
 * The twin of storage/decide.ts, for many steps at one instant.
 *
 * ARGV[1] is one flat JSON list, as most of a script's time goes into making tables: `now` or false, the time after
 * which the batch is stale or false, the number of actions, the actions, then the steps. A step is `times, size`, then
 * `size` pairs of places in KEYS and among the actions. ARGV[2], if any key needs a note, lists the writer, the batch's
 * sequence number, the channel for freed slots, and the notes. Each of those begins with the places of its key, of an
 * action and of its format, and then its late amendments or false.
 *
 * The reply is the time, each key's state after its note and before the first step, and the places of keys that held something else,
 * all as doubles. From these the caller works out each answer itself. The time alone means that nothing was done,
 * and that the batch is to be sent afresh.
 */
export const DECIDE = new Script(
  `local max, min, floor, huge = math.max, math.min, math.floor, math.huge
local KEYS, call, pack, unpackState = KEYS, redis.call, struct.pack, struct.unpack
local input = cjson.decode(ARGV[1])
local now, slack = input[1], ${TEST_SLACK_MS}
if not now then
  local time = call('TIME')
  now, slack = time[1] * 1000 + time[2] / 1000, 1
end
if input[2] and now > input[2] then return pack('<d', now) end

local function algorithmAt(place)
  ${algorithms.map(({ lua }, place) => `if place == ${place} then ${lua} end`).join('\n')}
end

-- A list that starts with a place need not grow.
local algorithms, actions, cursor = {}, { false }, 4
for i = 1, input[3] do
  local place = input[cursor]
  algorithms[place] = algorithms[place] or algorithmAt(place)
  actions[i] = { algorithm = algorithms[place], ${ACTION_AT_CURSOR} }
  cursor = cursor + ${1 + RULE_FIELDS.length + ACTION_FIELDS.length}
end

local notes, formats
if ARGV[2] then
  local list = cjson.decode(ARGV[2])
  local writer, sequence, channel = list[1], list[2], list[3]
  local writerBytes = pack('<d', writer)
  local function advance(state, action) ${ADVANCE} end
  ${AMEND}
  notes, formats = {}, { ${PLAIN_FORMAT}, ${CALENDAR_FORMAT}, ${SLOTS_FORMAT} }
  for i = 4, #list do notes[list[i][1]] = list[i] end
end

local states, reply, foreign = call('MGET', unpack(KEYS)), { pack('<d', now), false }, ''
for i = 1, #KEYS do
  local value, note = states[i], notes and notes[i]
  local format = note and formats[note[3]]
  local spent, extra, at, blocked = -1, 0, 0, 0
  if value and (note and format.fits(#value) or not note and #value == ${STATE_BYTES}) then
    spent, extra, at, blocked = unpackState('<dddd', value)
  end
  local readable = spent >= 0 and extra >= 0 and spent + extra < 1e30
    and blocked >= 0 and blocked <= ${CENTURY_MS} and at > -1e16 and at < 1e16
  if not readable then
    spent, extra, at, blocked = 0, 0, 0, 0
    if value then foreign = foreign .. pack('<d', i) end
  end
  local changed = value and not readable
  if note then
    reply[i + 1], states[i] = format:load(readable and value, note, actions[note[2]], spent, extra, at, blocked, value, changed)
    if not reply[i + 1] then return reply[1] end
  else
    reply[i + 1] = readable and value or ${IDLE_VALUE}
    states[i] = { spent = spent, extra = extra, at = at, blocked = blocked,
      found = value, changed = changed, action = false, format = false }
  end
end

local inputEnd = #input
while cursor < inputEnd do
  local times, first, last = input[cursor], cursor + 2, cursor + 2 * input[cursor + 1]
  cursor = last + 2
  for i = first, last, 2 do
    local state, action = states[input[i]], actions[input[i + 1]]
    ${ADVANCE}
  end
  -- A crowd on one key is admitted in a loop of its own. The general one sees to the first refusal.
  local state = states[input[first]]
  local action = state.action
  if first == last and action.kind == ${KINDS.take} and state.blocked == 0 and action.limit > 0 then
    local delay, charge, amount, maxWaitMs = action.algorithm.delay, action.algorithm.charge, action.amount, action.maxWaitMs
    while times > 0 and delay(state, action, amount) <= maxWaitMs do
      charge(state, action, amount, huge)
      times, state.changed = times - 1, true
    end
  end
  for _ = 1, times do
    local vetoed = false
    for i = first, last, 2 do
      local state = states[input[i]]
      local action = state.action
      local kind, algorithm = action.kind, action.algorithm
      if kind <= ${KINDS.check} then
        if state.blocked > 0 or kind ~= ${KINDS.check}
          and (action.limit == 0 or algorithm.delay(state, action, action.amount) > action.maxWaitMs) then
          vetoed = true
          -- A caller that goes on to wait for a slot has not been turned away yet.
          if kind == ${KINDS.take} and state.blocked == 0 and action.blockForMs > 0
            and not (state.held and action.maxWaitMs > 0) then
            state.blocked, state.changed = action.blockForMs, true
          end
        end
      else
        if kind == ${KINDS.block} then
          state.blocked = max(state.blocked, action.amount)
        elseif kind == ${KINDS.unblock} or kind == ${KINDS.reset} then
          state.blocked = 0
          if kind == ${KINDS.reset} and algorithm.reset then algorithm.reset(state)
          elseif kind == ${KINDS.reset} then state.spent, state.extra = 0, 0 end
        elseif kind == ${KINDS.withdraw} then
          state.wanted, state.hasWithdrawn = 0, state.wanted > 0
        elseif kind == ${KINDS.settle}
          or now - action.originAt + algorithm.idleIn(state, action) <= action.originIdleIn * (1 + 1e-12) + 1e-6 then
          algorithm.charge(state, action, action.amount, action.originAt)
        end
        state.changed = true
      end
    end
    -- The repeats of a vetoed step would be vetoed too.
    if vetoed then break end
    for i = first, last, 2 do
      local state = states[input[i]]
      local action = state.action
      if action.kind == ${KINDS.take} then
        action.algorithm.charge(state, action, action.amount, huge)
        state.changed = true
      end
    end
  end
end

for i = 1, #KEYS do
  local key, state = KEYS[i], states[i]
  local tail, idleIn = '', 0
  if state.format then tail, idleIn = state.format.tail(state, key) end
  local countsFor = state.action.algorithm.idleIn(state, state.action)
  if idleIn < countsFor then idleIn = countsFor end
  if idleIn < state.blocked then idleIn = state.blocked end
  if idleIn > ${CENTURY_MS} then idleIn = ${CENTURY_MS} end
  local expiry = idleIn - idleIn % 1 + 1 + slack
  -- A number costs less than text, but early releases of Redis 7.2 would send a round one on as 1e+8.
  if expiry % 100 == 0 then expiry = string.format('%d', expiry) end
  if idleIn <= 0 then
    if state.found or state.changed then call('DEL', key) end
  elseif not state.changed then
    -- The rate may have been lowered since the expiry was set.
    call('PEXPIRE', key, expiry)
  else
    local value = pack('<dddd', state.spent, state.extra, now, state.blocked) .. tail
    -- MGET shows a key of another type as missing, and NX tells the two apart.
    if state.found or not call('SET', key, value, 'PX', expiry, 'NX') then
      call('SET', key, value, 'PX', expiry)
      if not state.found then foreign = foreign .. pack('<d', i) end
    end
  end
end
return table.concat(reply) .. foreign`,
  'binary',
);

const ruleText = perRule((rule) =>
  [algorithms.indexOf(rule.algorithm), ...RULE_FIELDS.map((field) => rule[field])].join(),
);

/** An action, as its part of the script's list. `now` is the best guess at Redis's time. */
export function actionText({ rule, kind, amount, maxWaitMs, origin }: Operation, now: number): string {
  const patienceMs = rule.algorithm.reservesTurns || rule.algorithm.isHeld ? maxWaitMs : 0;
  const period = rule.periods?.at(now);
  const originText =
    origin && origin.idleInMs < Infinity ? `${chargeTimeOf(origin)},${origin.idleInMs}` : '0,0';
  return `,${ruleText(rule)},${KINDS[kind]},${amount},${patienceMs},${originText},${period ? `${period.priorStartsAt},${period.startsAt},${period.endsAt}` : '0,0,0'}`;
}
