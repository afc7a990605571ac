// The Lua twins of the values in storage/backend/, which say how a key is stored and what its notes mean.
// `load` applies a key's note, and gives the key's part of the reply and its state, or nothing if the batch is stale.
// `tail` gives what follows the state in the value, and the least time for which that must be kept.
import {
  ENTRY_KEPT_MS,
  FEWEST_ENTRIES,
  MOST_ENTRIES,
  PAUSE_KEPT_MS,
  PAUSE_MARK,
  RESET_MARK,
  STATE_BYTES,
} from '../../storage/backend/value-layout.js';
import { DUST } from '../../storage/key-state.js';
import type { Cell } from '../../storage/layers/batch.js';
import { type LateAmendments, WAITING_MARK_MS } from '../../storage/layers/notes.js';

const amendmentsText = ({ resetAt, liftedAt, known, blockMs, reckonedNow }: LateAmendments): string =>
  `[${[resetAt ?? false, liftedAt ?? false, known.spent, known.extra, known.at, known.blockedUntil, blockMs, reckonedNow ?? false].join()}]`;

/** A cell's notes as the script reads them, from the place of the format on. */
export function noteText({ amendments, bill, slots }: Cell): string | undefined {
  const late = amendments ? amendmentsText(amendments) : 'false';
  if (slots) return `3,${late},${slots.released},${slots.least},${slots.most}`;
  if (!bill) return amendments && `1,${late}`;
  let text = `2,${late},${bill.oldestOpen},${bill.voided.length}`;
  for (const { from, to } of bill.voided) text += `,${from},${to}`;
  for (const { amount, chargedAt } of bill.usage) text += `,${amount},${chargedAt}`;
  return text;
}

/** Reads one key's part of the script's reply. Gives the offset of the next. */
export function readState(bytes: DataView, offset: number, { state, bill }: Cell): number {
  state.spent = bytes.getFloat64(offset, true);
  state.extra = bytes.getFloat64(offset + 8, true);
  state.at = bytes.getFloat64(offset + 16, true);
  state.blocked = bytes.getFloat64(offset + 24, true);
  if (!bill) return offset + STATE_BYTES;
  const [startsAt, endsAt] = [bytes.getFloat64(offset + 32, true), bytes.getFloat64(offset + 40, true)];
  const resetAt = bytes.getFloat64(offset + 48, true);
  state.period = resetAt === -Infinity ? { startsAt, endsAt } : { startsAt, endsAt, resetAt };
  return offset + STATE_BYTES + 24;
}

/** Each format makes its own state, as a table that is made whole need not grow. `value` is `found`, if that is ours. */
const LOAD = 'load = function(format, value, note, action, spent, extra, writtenAt, blocked, found, changed)';

export const AMEND = `local function amend(state, late, writtenAt)
  local resetAt, liftedAt, spent, extra, knownAt, knownUntil, blockMs, reckonedNow = unpack(late)
  local ahead = max(0, (reckonedNow or now) - now)
  resetAt, liftedAt = resetAt and resetAt - ahead, liftedAt and liftedAt - ahead
  if liftedAt and (writtenAt <= liftedAt or now + state.blocked <= knownUntil + 1) then state.blocked = 0 end
  state.blocked, state.changed = max(state.blocked, blockMs), true
  if not resetAt or state.held then return end
  if writtenAt <= resetAt then spent, extra, knownAt = state.spent, state.extra, huge end
  if not state.resetAt then
    state.spent, state.extra = max(0, state.spent - spent), max(0, state.extra - extra)
  elseif resetAt >= state.startsAt and resetAt > state.resetAt then
    local paused = 0
    if state.pause then
      local from, count = unpackState('<dd', state.found, state.pause)
      if from >= state.startsAt and from <= resetAt then paused = count - max(0, state.loaded - state.spent) end
    end
    state.spent, state.resetAt = max(0, state.spent - max(knownAt >= state.resetAt and spent or 0, paused)), resetAt
  end
end`;

export const PLAIN_FORMAT = `{
  fits = function(size) return size == ${STATE_BYTES} end,
  ${LOAD}
    local state = { spent = spent, extra = extra, at = writtenAt, blocked = blocked, found = found, format = format }
    advance(state, action)
    amend(state, note[4], writtenAt)
    return pack('<dddd', state.spent, state.extra, now, state.blocked), state
  end,
  tail = function() return '', 0 end,
}`;

export const CALENDAR_FORMAT = `{
  fits = function(size) return size >= 48 and size % 32 == 16 end,
  ${LOAD}
    if now < action.startsAt or now >= action.endsAt then return nil end
    local late, usageFrom, countOf = note[4], 7 + 2 * note[6], action.algorithm.countOf
    local state = { spent = spent, extra = extra, at = writtenAt, blocked = blocked, found = found,
      changed = changed or #note > 6, action = action, format = format, startsAt = 0, endsAt = 0,
      resetAt = -huge, spentBefore = 0, extraBefore = 0, entries = '', loaded = spent, pause = false }
    local first = 49
    if value then
      local startsAt, endsAt, id, resetAt = unpackState(#value > 48 and '<dddd' or '<dd', value, 33)
      if startsAt > -1e16 and startsAt < endsAt and endsAt < 1e16 then state.startsAt, state.endsAt = startsAt, endsAt end
      if id == ${RESET_MARK} then state.resetAt, first = resetAt, 81 end
      if first < #value and unpackState('<d', value, first) == ${PAUSE_MARK} then state.pause, first = first + 8, first + 32 end
    end
    advance(state, action)

    if value then
      local own = value:find(writerBytes, first, true)
      if not own or own % 32 ~= 17 then own = #value + 1 end
      local after, open = own, ''
      while after < #value do
        local id, signed, amount, at = unpackState('<dddd', value, after)
        local number = signed < 0 and -signed or signed
        if id ~= writer then break end
        if number >= sequence then return nil end
        local isVoid = false
        for i = 7, usageFrom - 1, 2 do isVoid = isVoid or number >= note[i] and number <= note[i + 1] end
        if isVoid then
          local count = signed > 0 and countOf(state, action, at) or signed < 0 and at >= state.startsAt and 'extra'
          if count then state[count] = state[count] - amount end
        elseif number >= note[5] then
          open = open .. value:sub(after, after + 31)
        end
        after = after + 32
      end
      if own > first or after < #value then
        local others = value:sub(first, own - 1) .. value:sub(after)
        local from = #others > 32 * ${MOST_ENTRIES} and #others - 32 * ${MOST_ENTRIES} + 1 or 1
        while #others - from > 32 * ${FEWEST_ENTRIES} and unpackState('<d', others, from + 24) < now - ${ENTRY_KEPT_MS} do
          from = from + 32
        end
        open = others:sub(from) .. open
      end
      state.entries = open
    end

    if late then amend(state, late, writtenAt) end
    state.spentBefore, state.extraBefore = state.spent, state.extra
    for i = usageFrom, #note, 2 do
      local followsReset = late and late[1] and note[i + 1] >= max(late[1], state.startsAt)
      local count = followsReset and 'spent' or countOf(state, action, note[i + 1])
      if count then state[count] = state[count] + note[i] end
    end
    if state.spent < 0 then state.spent = 0 end
    if state.extra < 0 then state.extra = 0 end
    return pack('<ddddddd', state.spent, state.extra, now, state.blocked, state.startsAt, state.endsAt, state.resetAt), state
  end,
  tail = function(state)
    if not state.changed then return '', state.found and unpackState('<d', state.found, 17) + ${ENTRY_KEPT_MS} - now or 0 end
    local entries, chargedAt = state.entries, now < state.startsAt and state.startsAt or now
    if state.loaded > 0 then
      local from, spent, until_ = unpackState('<d', state.found, 17), state.loaded, now
      if state.pause then
        local keptFrom, count, keptUntil = unpackState('<ddd', state.found, state.pause)
        if keptUntil - keptFrom > now - from and keptUntil > now - ${PAUSE_KEPT_MS} then from, spent, until_ = keptFrom, count, keptUntil end
      end
      local gone = max(0, state.loaded - state.spentBefore) + max(0, state.spentBefore - state.spent)
      if spent > gone and until_ > from then entries = pack('<ddddc0', ${PAUSE_MARK}, from, spent - gone, until_, entries) end
    end
    if state.resetAt > -huge then
      entries, chargedAt = pack('<dddd', ${RESET_MARK}, state.resetAt, 0, now) .. entries, max(chargedAt, state.resetAt)
    end
    local tail = pack('<ddc0dddd', state.startsAt, state.endsAt, entries, writer, sequence, state.spent - state.spentBefore, chargedAt)
    if state.extra ~= state.extraBefore then
      tail = tail .. pack('<dddd', writer, -sequence, state.extra - state.extraBefore, max(now, state.startsAt))
    end
    return tail, ${ENTRY_KEPT_MS}
  end,
}`;

export const SLOTS_FORMAT = `{
  fits = function(size) return size % 48 == 32 end,
  ${LOAD}
    local held, wanted, since, waitsUntil = 0, 0, now, 0
    local others, lastsUntil, waiting = '', now, false
    spent = 0
    for from = 33, value and #value or 0, 48 do
      local id, theirs, expiresAt, want, from_, until_ = unpackState('<dddddd', value, from)
      if not (theirs > 0 and expiresAt > now) then theirs, expiresAt = 0, now end
      if not (want > 0 and until_ > now) then want, from_, until_ = 0, now, now end
      if id == writer then
        held, wanted, since, waitsUntil = theirs, want, from_, until_
      elseif theirs > 0 or want > 0 then
        others, spent = others .. value:sub(from, from + 47), spent + theirs
        lastsUntil = max(lastsUntil, expiresAt, until_)
        if want > 0 then waiting = { id, want, from_, waiting } end
      end
    end
    local kept, other = 0, waiting
    while other do
      if wanted == 0 or other[3] < since or (other[3] == since and other[1] < writer) then kept = kept + other[2] end
      other = other[4]
    end
    local mine = min(max(held - note[5], note[6]), note[7])
    if mine < ${DUST} then mine = 0 end
    local state = { spent = spent + mine, extra = kept, at = now, blocked = max(0, blocked - max(0, now - writtenAt)),
      found = found, changed = true, action = action, format = format, held = mine, heldBefore = held,
      wanted = wanted, since = since, waitsUntil = waitsUntil, others = others, lastsUntil = lastsUntil, isAwaited = waiting }
    if note[4] then amend(state, note[4], writtenAt) end
    return pack('<dddd', state.spent, kept, now, state.blocked), state
  end,
  tail = function(state, key)
    local expiresAt = state.held > 0 and now + state.action.periodMs or now
    local waitsUntil = state.wanted == 0 and now or state.asked and now + ${WAITING_MARK_MS} or state.waitsUntil
    if state.isAwaited and (state.held < state.heldBefore or state.hasWithdrawn) then redis.pcall('PUBLISH', channel, key) end
    state.spent, state.extra, state.lastsUntil = 0, 0, max(state.lastsUntil, expiresAt, waitsUntil)
    if state.held == 0 and state.wanted == 0 then return state.others, 0 end
    return state.others .. pack('<dddddd', writer, state.held, expiresAt, state.wanted, state.since, waitsUntil), 0
  end,
}`;
