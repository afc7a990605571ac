import { Script } from '../connection/script.js';

/** Begins every script of the shared state, whose hash is `KEYS[1]`. Times are milliseconds on Redis's clock. */
export const STATE_LUA = `
local hash = KEYS[1]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function decode(text)
  local isJson, value = pcall(cjson.decode, text)
  return isJson and type(value) == 'table' and value or {}
end

local function keep(key, expiresAt)
  local ms = math.ceil(expiresAt - now)
  if redis.call('PTTL', key) < ms then redis.call('PEXPIRE', key, ms) end
end
`;

/**
 * A version is a write's number and a random token, so it is new even to a Redis that lost writes. The log, `KEYS[2]`,
 * is a ring of the latest writes, each with the version before it and its field. The first few writes are left out:
 * so small a hash is as cheap to read whole. A version with no number starts the log afresh.
 */
const LOG_LUA = `${STATE_LUA}
local log, UNLOGGED_WRITES, LOG_LENGTH, LOG_LINGERS_MS = KEYS[2], 32, 2048, 60000

local function currentVersion() return redis.call('HGET', hash, 'version') or '' end

local function numberOf(version)
  return version == '' and 0 or tonumber(version:match('^(%d+):')) or UNLOGGED_WRITES
end
`;

/** Begins every script that writes one entry. */
export const WRITING_LUA = `${LOG_LUA}
local field, token, channel = ARGV[1], ARGV[2], ARGV[3]

-- Only a hint, so an ACL that forbids it must not fail the step. Gives the number of listeners.
local function hint() return tonumber(redis.pcall('PUBLISH', channel, field)) or 0 end

local function write(text, expiresAt)
  local previous = currentVersion()
  local number = numberOf(previous) + 1
  redis.call('HSET', hash, field, text, 'version', string.format('%d:%s', number, token))
  keep(hash, expiresAt + 1000)
  if number > UNLOGGED_WRITES then
    redis.call('HSET', log, number % LOG_LENGTH, previous .. ' ' .. field)
    redis.call('PEXPIRE', log, LOG_LINGERS_MS)
  end
  hint()
end
`;

/**
 * Gives the fields written since the version in `ARGV[1]` and those named after it, or all if the log does not reach
 * back that far. An entry that has expired is dropped, and given with no text.
 */
export const READ_CHANGES = new Script(`${LOG_LUA}
local known, version, entries = ARGV[1], currentVersion(), {}

local function add(field, text)
  if text and (tonumber(decode(text).expiresAt) or math.huge) <= now then
    redis.call('HDEL', hash, field)
    text = false
  end
  entries[#entries + 1] = { field, text or nil }
end

local function writtenFields()
  local fields, first, last = {}, numberOf(known) + 1, numberOf(version)
  if version == known then return fields end
  if first > last then return nil end
  for number = first, last do
    local previous, field = (redis.call('HGET', log, number % LOG_LENGTH) or ''):match('^(%S*) (.*)$')
    if not field or (number == first and previous ~= known) then return nil end
    fields[field] = true
  end
  return fields
end

local fields = writtenFields()
if fields then
  for i = 2, #ARGV do fields[ARGV[i]] = true end
  for field in pairs(fields) do add(field, redis.call('HGET', hash, field)) end
else
  local all = redis.call('HGETALL', hash)
  for i = 1, #all, 2 do if all[i] ~= 'version' then add(all[i], all[i + 1]) end end
end
return { now, version, entries, fields and 0 or 1 }`);

/**
 * A change outlasts the one that it replaces, even if it only ends it: a replica that missed it would otherwise
 * take the old one for lost. The value is spliced in as text, because cjson would round its numbers.
 */
export const WRITE_CHANGE = new Script(`${WRITING_LUA}
local old = decode(redis.call('HGET', hash, field))
local at, endsAt = math.max(now, (tonumber(old.at) or 0) + 1), math.ceil(now + tonumber(ARGV[5]))
local expiresAt = math.max(endsAt, tonumber(old.expiresAt) or 0)
local head = '{"stamp":"%s","at":%.0f,"endsAt":%.0f,"expiresAt":%.0f,"value":'
local text = string.format(head, token, at, endsAt, expiresAt) .. ARGV[4] .. '}'
write(text, expiresAt)
return { text }`);

/** Writes a lost change again, unless a later one has come. */
export const REWRITE_CHANGE = new Script(`${WRITING_LUA}
local text, lost = redis.call('HGET', hash, field), decode(ARGV[4])
if (tonumber(decode(text).at) or 0) < lost.at then
  text = ARGV[4]
  write(text, lost.expiresAt)
end
return { text }`);
