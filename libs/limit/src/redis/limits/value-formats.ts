// How a key's state is stored. Every number is a little-endian double.
import type { KeyState } from '../../storage/key-state.js';
import type { Rule } from '../../storage/rule.js';

/** Every value begins with `spent`, `extra`, `at` and `blocked`. That is all of a bucket or a fixed or sliding window. */
export const STATE_BYTES = 32;
const PERIOD_BYTES = 16;
const MOST_WRITERS = 64;
const WRITER_KEPT_MS = 86_400_000;
/** A replica that waits for a slot renews its mark more often than this. */
export const WAITING_MARK_MS = 750;

/** A calendar window and slots also store something for each writer, and a batch has a note for each such key. */
export const needsNote = ({ periods, algorithm }: Rule): boolean =>
  periods !== undefined || algorithm.kind === 'slots';

/** Reads one key's part of the script's reply. Gives the offset of the next. */
export function readState(bytes: DataView, offset: number, rule: Rule, to: KeyState): number {
  to.spent = bytes.getFloat64(offset, true);
  to.extra = bytes.getFloat64(offset + 8, true);
  to.at = bytes.getFloat64(offset + 16, true);
  to.blocked = bytes.getFloat64(offset + 24, true);
  if (!rule.periods) return offset + STATE_BYTES;
  to.period = { startsAt: bytes.getFloat64(offset + 32, true), endsAt: bytes.getFloat64(offset + 40, true) };
  return offset + STATE_BYTES + PERIOD_BYTES;
}

/**
 * After the state come the period's bounds, then `writer, last, fence, at` for each recent writer: the last of its
 * batches that was stored, and the last that it has made up for. Usage from an outage is thus added only once.
 * The note lists `sequence, amount, chargedAt` for each part of that usage. `load` gives the key's part of the reply
 * and its state, or nothing if the batch is too late.
 */
export const CALENDAR_FORMAT = `{
  fits = function(size) return size >= 48 and size % 32 == 16 end,
  load = function(state, value, note, action)
    local others, last, fence = '', 0, 0
    state.startsAt, state.endsAt = 0, 0
    if value then
      local startsAt, endsAt = unpackState('<dd', value, 33)
      if startsAt > -1e16 and startsAt < endsAt and endsAt < 1e16 then state.startsAt, state.endsAt = startsAt, endsAt end
      local own = value:find(pack('<d', writer), 49, true)
      if own and own % 32 == 17 then
        last, fence = unpackState('<dd', value, own + 8)
        others = value:sub(49, own - 1) .. value:sub(own + 32)
      else
        others = value:sub(49):sub(-32 * ${MOST_WRITERS - 1})
      end
      while others ~= '' and unpackState('<d', others, 25) < now - ${WRITER_KEPT_MS} do others = others:sub(33) end
    end
    if sequence <= fence or now < action.startsAt or now >= action.endsAt then return nil end
    advance(state, action)
    for i = 3, #note, 3 do
      if note[i] > last then action.algorithm.charge(state, action, note[i + 1], note[i + 2]) end
      fence, state.changed = max(fence, note[i]), true
    end
    state.writers = others .. pack('<dddd', writer, max(last, sequence), fence, now)
    return pack('<dddddd', state.spent, state.extra, now, state.blocked, state.startsAt, state.endsAt), state
  end,
  tail = function(state) return pack('<dd', state.startsAt, state.endsAt) .. state.writers end,
}`;

/**
 * After the state comes `writer, held, expiresAt, wanted, since, waitsUntil` for each replica that holds or awaits
 * slots. The note is what this one has released, then the least and the most that it can hold by its own count.
 */
export const SLOTS_FORMAT = `{
  fits = function(size) return size % 48 == 32 end,
  load = function(state, value, note, action)
    local held, wanted, since, waitsUntil = 0, 0, now, 0
    local others, spent, lastsUntil, waiting = '', 0, now, false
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
    local mine = min(max(held - note[3], note[4]), note[5])
    if mine < 1e-9 then mine = 0 end
    -- A table that is made whole need not grow.
    state = { spent = spent + mine, extra = kept, at = now, blocked = max(0, state.blocked - max(0, now - state.at)),
      found = state.found, changed = true, action = action, format = state.format, held = mine, heldBefore = held,
      wanted = wanted, since = since, waitsUntil = waitsUntil, others = others, lastsUntil = lastsUntil, isAwaited = waiting }
    return pack('<dddd', state.spent, kept, now, state.blocked), state
  end,
  tail = function(state, key)
    local expiresAt = state.held > 0 and now + state.action.periodMs or now
    local waitsUntil = state.wanted == 0 and now or state.asked and now + ${WAITING_MARK_MS} or state.waitsUntil
    if state.isAwaited and (state.held < state.heldBefore or state.hasWithdrawn) then redis.pcall('PUBLISH', channel, key) end
    state.spent, state.extra, state.lastsUntil = 0, 0, max(state.lastsUntil, expiresAt, waitsUntil)
    if state.held == 0 and state.wanted == 0 then return state.others end
    return state.others .. pack('<dddddd', writer, state.held, expiresAt, state.wanted, state.since, waitsUntil)
  end,
}`;
