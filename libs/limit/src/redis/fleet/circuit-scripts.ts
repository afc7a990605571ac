// README.md has the protocol in words.
import { Script } from '../connection/script.js';
import { STATE_LUA, WRITING_LUA } from './state-scripts.js';

const READING_LUA = `
local STATES = { closed = true, open = true, ['half-open'] = true }

local function hasNumbers(value, ...)
  for _, name in ipairs({ ... }) do if type(value[name]) ~= 'number' then return false end end
  return true
end

local function recordIn(text)
  if not text then return nil end
  local record = decode(text)
  local isReadable = STATES[record.state] and type(record.id) == 'string' and type(record.reason) == 'string'
    and hasNumbers(record, 'at', 'openForMs', 'probeAt')
    and (record.state ~= 'half-open' or type(record.leases) == 'table' and hasNumbers(record, 'probes', 'passed'))
  return isReadable and record or nil
end

-- A hash with an entry for each replica, without those that have expired or lack these numbers.
local function liveEntries(key, ...)
  local all, entries = redis.call('HGETALL', key), {}
  for i = 1, #all, 2 do
    local entry = decode(all[i + 1])
    if hasNumbers(entry, 'at', 'expiresAt', ...) and entry.at <= now and now < entry.expiresAt then
      entries[all[i]] = entry
    else redis.call('HDEL', key, all[i]) end
  end
  return entries
end
`;

/** Any record's id will do. */
export const ANY_RECORD = '*';

/**
 * Stores what needs no decision, for many circuits at once. Each key after the first takes five arguments: the replica,
 * the record's field and id, the entry's JSON up to its times (or nothing, to remove it), and how long it lasts.
 */
export const STORE_ENTRIES = new Script(`${STATE_LUA}${READING_LUA}
local times = string.format('"at":%.0f,"expiresAt":', now)
for i = 2, #KEYS do
  local key, replica, field, recordId, head, lastsMs = KEYS[i], unpack(ARGV, 5 * i - 9, 5 * i - 5)
  if head == '' then redis.call('HDEL', key, replica)
  elseif recordId == '${ANY_RECORD}' or recordId == (recordIn(redis.call('HGET', hash, field)) or { id = '' }).id then
    local expiresAt = math.ceil(now + tonumber(lastsMs))
    local isNew = redis.call('HSET', key, replica, string.format('%s%s%d}', head, times, expiresAt)) == 1
    keep(key, expiresAt)
    -- Now and then a newcomer clears out the replicas that have left.
    if isNew and (now + i) % 8 == 0 then liveEntries(key) end
  end
end`);

const OPENING_LUA = `
local MILLION = 1000000

local function reasonToOpen(rule, reports, sum, voters, leastVotes)
  local function hasQuorum(sees)
    local votes = 0
    for _, report in pairs(reports) do if sees(report) then votes = votes + 1 end end
    if votes < leastVotes then return false end
    if rule.quorum == 'majority' then return votes >= 2 and 2 * votes > voters end
    return rule.quorum == 1 or votes >= rule.quorum
  end
  local isThin = sum.calls < rule.minimumCalls
  local mostInARow = math.min(isThin and rule.minimumCalls or math.huge, rule.consecutiveFailures or math.huge)
  local function fails(seen) return seen.failures * MILLION >= rule.failureRate * seen.calls end
  local function isSlow(seen) return seen.slowCalls * MILLION >= rule.slowCallRate * seen.calls end
  local function keepsFailing(seen) return fails(seen) or seen.failuresInARow >= mostInARow end

  if not isThin and fails(sum) and hasQuorum(fails) then return 'failure-rate' end
  if not isThin and isSlow(sum) and hasQuorum(isSlow) then return 'slow-call-rate' end
  for _, report in pairs(reports) do if report.failuresInARow == 0 then return nil end end
  if sum.failuresInARow >= mostInARow and hasQuorum(keepsFailing) then return 'consecutive-failures' end
end
`;

/** One message from one replica about one circuit, as one atomic step. */
export const CIRCUIT_STEP = new Script(`${WRITING_LUA}${READING_LUA}${OPENING_LUA}
local counts, refusing, sender, message = KEYS[3], KEYS[4], cjson.decode(ARGV[4]), cjson.decode(ARGV[5])
local rule = sender.rule
local RECORD_LINGERS_MS, ANSWERS_DUE_MS = 3600000, 200

local text = redis.call('HGET', hash, field)
local stored = recordIn(text)
local record = stored or { id = '', state = 'closed', reason = 'reset', openForMs = 0, probeAt = now, at = now }
-- If Redis's time has stepped back, what was due in seconds must not take hours.
if now < record.at then record.probeAt, record.leases, record.answersDueAt = now, {}, nil end
local forcedUntil = type(record.force) == 'table' and tonumber(record.force.endsAt) or 0
local yielding = type(record.yielding) == 'table' and record.yielding or nil

local function save()
  local isBrief = sender.isKeyed and record.state == 'closed'
  record.at = now
  record.expiresAt = isBrief and math.max(now + 2 * rule.window, tonumber(record.expiresAt) or 0)
    or record.probeAt + RECORD_LINGERS_MS
  text = cjson.encode(record)
  write(text, record.expiresAt)
end

local function enter(state, reason, openForMs, probeInMs)
  record = { id = token, state = state, reason = reason, openForMs = openForMs, probeAt = now + probeInMs }
  if state == 'closed' then redis.call('DEL', counts) else record.yielding = yielding end
end

-- While half-open, probeAt is when a slot is free: now, or when the first lease runs out.
local function saveLeases()
  local taken, firstEnd = record.passed, math.huge
  for lease, endsAt in pairs(record.leases) do
    if endsAt <= now then record.leases[lease] = nil
    else taken, firstEnd = taken + 1, math.min(firstEnd, endsAt) end
  end
  record.probeAt = taken < record.probes and now or firstEnd
  save()
end

-- The replicas with traffic: those given, and those whose calls the circuit has lately refused.
local function countWithRefusing(replicas)
  local all, count = liveEntries(refusing), 0
  for replica in pairs(replicas) do all[replica] = true end
  for _ in pairs(all) do count = count + 1 end
  return count
end

-- The latest replicas to fail a probe, up to half of those with traffic, so that no minority can take every probe.
local function latestToFail()
  local most, latest = math.floor(countWithRefusing({ [sender.replica] = true }) / 2), {}
  for _, replica in ipairs({ sender.replica, unpack(yielding or {}) }) do
    if #latest < most and replica ~= latest[1] then latest[#latest + 1] = replica end
  end
  return most > 0 and latest or nil
end

-- A key's record asks every replica to report on that key, for as long as it fails somewhere.
local function askForReports()
  if not stored then record.answersDueAt, record.listeners = now + ANSWERS_DUE_MS, hint() end
  if (tonumber(record.expiresAt) or 0) < now + rule.window then save() end
end

local on = {}

function on.report()
  local own, isClosed = message.report, record.state == 'closed'
  if sender.isKeyed and isClosed and own.failures + own.slowCalls > 0 then askForReports() end
  if sender.recordId == record.id and own.calls > 0 then
    own.at, own.expiresAt = now, now + rule.window
    redis.call('HSET', counts, sender.replica, cjson.encode(own))
    keep(counts, own.expiresAt)
  elseif own.calls == 0 then
    redis.call('HDEL', counts, sender.replica)
  end
  local reports, replicas = liveEntries(counts, 'calls', 'failures', 'slowCalls', 'failuresInARow'), 0
  local sum = { calls = 0, failures = 0, slowCalls = 0, failuresInARow = 0 }
  for _, report in pairs(reports) do
    replicas = replicas + 1
    for name, total in pairs(sum) do sum[name] = total + report[name] end
  end
  sum.replicas = reports[sender.replica] and replicas or replicas + 1
  if not isClosed or forcedUntil > now or sum.failures + sum.slowCalls + sum.failuresInARow == 0 then return sum end

  -- Until the answers about a key are due, whoever has not answered may be healthy.
  sum.isEarly = now < (tonumber(record.answersDueAt) or 0)
  local leastVotes = sum.isEarly and math.floor(record.listeners / 2) + 1 or 0
  local reason = reasonToOpen(rule, reports, sum, countWithRefusing(reports), leastVotes)
  if reason then
    enter('open', reason, rule.openFor, rule.openFor)
    save()
  end
  return sum
end

function on.pause()
  if forcedUntil > now or record.state == 'open' and record.probeAt >= now + message.delayMs then return end
  enter('open', 'retry-after', record.openForMs, message.delayMs)
  save()
end

function on.claim()
  if record.state == 'closed' or now < record.probeAt then return end
  if record.state == 'open' then
    enter('half-open', record.reason, record.openForMs, 0)
    record.probes, record.passed, record.leases = rule.probes, 0, {}
  end
  record.leases[message.lease] = now + message.leaseMs
  saveLeases()
  return { granted = true }
end

-- As in one process, a lease that has run out still counts until its slot is given away.
local function holdsLease() return record.state == 'half-open' and record.leases[message.lease] end

function on.renew()
  if not holdsLease() then return end
  record.leases[message.lease] = now + message.leaseMs
  saveLeases()
end

function on.verdict()
  if not holdsLease() then return end
  record.leases[message.lease] = nil
  if message.verdict == 'passed' then record.passed = record.passed + 1 end
  if message.verdict == 'failed' then
    local openForMs = math.max(rule.openFor, math.min(2 * record.openForMs, rule.maxOpenFor))
    enter('open', 'probe-failed', openForMs, openForMs)
    record.failedBy, record.yielding = sender.replica, latestToFail()
    save()
  elseif record.passed >= record.probes then
    enter('closed', 'probe-succeeded', 0, 0)
    save()
  else saveLeases() end
end

function on.volunteer()
  if sender.recordId ~= record.id or record.hasVolunteer then return end
  record.hasVolunteer = true
  save()
end

function on.reopen()
  if record.id ~= '' then return end
  enter('open', message.reason, message.openForMs, message.probeInMs)
  record.id = message.id
  save()
end

-- It outlasts what it ends: a replica that missed it would otherwise take the old record for lost.
function on.close()
  if message.isLost and record.id ~= '' then return end
  local endsAt, force = math.max(record.probeAt, forcedUntil), message.force
  enter('closed', message.reason, 0, 0)
  record.force = force and { state = force.state, endsAt = math.ceil(now + force.durationMs) }
  record.expiresAt = math.max(endsAt, force and record.force.endsAt or 0)
  redis.call('DEL', refusing)
  save()
end

local answer = cjson.encode(on[message.type]() or {})
return { text, answer }`);
