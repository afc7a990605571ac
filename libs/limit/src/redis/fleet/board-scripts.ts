import { Script } from '../connection/script.js';

/** Begins every script of the board, which is `KEYS[1]`. Times are milliseconds on Redis's clock. */
export const BOARD_LUA = `
local board = KEYS[1]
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

/** Begins every script that writes one entry. A version is random, so it is new even to a Redis that lost writes. */
export const POSTING_LUA = `${BOARD_LUA}
local field, version, channel = ARGV[1], ARGV[2], ARGV[3]

local function post(text, expiresAt)
  redis.call('HSET', board, field, text, 'version', version)
  keep(board, expiresAt + 1000)
  -- Only a hint, so an ACL that forbids it must not fail the step.
  redis.pcall('PUBLISH', channel, field)
end
`;

/** Gives every entry, unless the version is the one given, and drops those that have expired. */
export const READ_BOARD = new Script(`${BOARD_LUA}
local version = redis.call('HGET', board, 'version') or ''
if version == ARGV[1] then return { now, version } end

local all, entries = redis.call('HGETALL', board), {}
for i = 1, #all, 2 do
  local field, text = all[i], all[i + 1]
  if (tonumber(decode(text).expiresAt) or math.huge) <= now then redis.call('HDEL', board, field)
  elseif field ~= 'version' then entries[#entries + 1] = { field, text } end
end
return { now, version, entries }`);

export const READ_ENTRY = new Script(`${BOARD_LUA}
return { now, redis.call('HGET', board, ARGV[1]) }`);

/**
 * A change outlasts the one that it replaces, even if it only ends it: a replica that missed it would otherwise
 * take the old one for lost. The value is spliced in as text, because cjson would round its numbers.
 */
export const POST_CHANGE = new Script(`${POSTING_LUA}
local old = decode(redis.call('HGET', board, field))
local at, endsAt = math.max(now, (tonumber(old.at) or 0) + 1), math.ceil(now + ARGV[5])
local expiresAt = math.max(endsAt, tonumber(old.expiresAt) or 0)
local head = '{"stamp":"%s","at":%.0f,"endsAt":%.0f,"expiresAt":%.0f,"value":'
local text = string.format(head, version, at, endsAt, expiresAt) .. ARGV[4] .. '}'
post(text, expiresAt)
return { now, text }`);

/** Writes a lost change again, unless a later one has come. */
export const REPOST_CHANGE = new Script(`${POSTING_LUA}
local text, lost = redis.call('HGET', board, field), decode(ARGV[4])
if (tonumber(decode(text).at) or 0) < lost.at then
  text = ARGV[4]
  post(text, lost.expiresAt)
end
return { now, text }`);
