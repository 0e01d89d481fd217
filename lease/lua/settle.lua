-- How deliveries end: by a consumer's word, or by their deadline.

local STEP_ASIDE_MS = 60000

local policy = input.policy
local reply = {}

local function append(field, value)
  local list = reply[field] or {}
  reply[field], list[#list + 1] = list, value
end

-- Hands a message to the calling instance to copy. The new delivery id voids the consumer's handle.
-- On its way to the retry topic, "since" holds the time at which it is due.
local function move(m, state)
  m.delivery = input.call
  enter(m, state, now + MOVE_MS)
  append('moves', { id = m.id, state = state, attempt = m.attempt, due = tonumber(m.since), wait = tonumber(m.since) - now })
end

local function stepAside(m, due)
  m.since = tostring(due)
  move(m, TO_RETRY_TOPIC)
end

local function giveUp(m)
  if policy.discard then
    enter(m, SETTLED)
    append('discarded', m.topic)
  else
    move(m, TO_DEAD_LETTERS)
  end
end

local function retryIn(m, delay)
  if delay > 0 then enter(m, WAITING, now + delay) else free(m) end
end

local function fail(m, delay)
  if m.attempt >= policy.attempts then return giveUp(m) end
  if m.failed == '0' then m.failed = nowText end
  if policy.stepAside and m.key == NONE and now + delay - tonumber(m.failed) > STEP_ASIDE_MS then
    stepAside(m, now + delay)
  else
    retryIn(m, delay)
  end
end

local function pushDeadline(m)
  return min(now + PUSH_LEASE_MS, tonumber(m.since) + policy.hold)
end

-- Each verdict is called with a message of the current delivery, and says whether it was accepted.
local verdicts = {}

function verdicts.a(m) -- ack
  if isPushed[m.state] then noteFinished(m) end
  enter(m, SETTLED)
  return true
end

function verdicts.e(m, ms) -- extend
  -- A blocked member's key may be with another consumer by now, and a released message was taken from its holder.
  if m.state == BLOCKED or m.holder == NONE then return false end
  enter(m, LEASED, now + ms)
  return true
end

function verdicts.n(m, ms) -- nack
  if isHeld[m.state] then
    if isPushed[m.state] then noteFinished(m) end
    fail(m, ms)
  end
  return true
end

function verdicts.r(m, ms) -- release: the attempt is not counted
  if isHeld[m.state] then
    m.attempt, m.holder = m.attempt - 1, NONE
    retryIn(m, ms)
  end
  return true
end

function verdicts.u(m, ms) -- undelivered: a release of what the holder has never seen
  if isHeld[m.state] then call('HINCRBY', NOTES, 'n' .. m.holder, '-1') end
  return verdicts.r(m, ms)
end

function verdicts.s(m, ms) -- stale: a release, if the lease is at least that old
  return now - tonumber(m.since) >= ms and verdicts.r(m, 0)
end

function verdicts.w(m) -- the reply has arrived
  if m.state == SENDING then enter(m, PUSHED) end
  return true
end

function verdicts.f(m) -- forward: the consumer has given up
  if isPushed[m.state] then noteFinished(m) end
  giveUp(m)
  return true
end

function verdicts.d(m) -- dead-letter, even where the group discards
  move(m, TO_DEAD_LETTERS)
  return true
end

-- Applies the verdicts that no span took.
local function applyVerdicts()
  local ids, k = {}, 0
  for _, i in ipairs(others) do
    local first, _, count = sub(verdictList[i], 2, ID_END), readVerdict(verdictList[i])
    ids[#ids + 1] = first
    for more = 1, count - 1 do ids[#ids + 1] = idAt(sub(first, 1, EPOCH_LENGTH), offsetOf(first) + more) end
  end
  loadMessages(ids)
  for _, i in ipairs(others) do
    local delivery, kind, count, ms = sub(verdictList[i], ID_END + 1, DELIVERY_END), readVerdict(verdictList[i])
    if spans[delivery] then split(delivery) end
    accepted[i] = ''
    for _ = 1, count do
      k = k + 1
      local m = messages[ids[k]]
      local current = m and m.state ~= SETTLED and m.delivery == delivery and isLive(m.id)
      accepted[i] = accepted[i] .. (current and verdicts[kind](m, ms) and '1' or '0')
    end
  end
  reply.accepted = table.concat(accepted)
end

local function expire(m, isAlive)
  if not isLive(m.id) then
    enter(m, BLOCKED) -- out of every index, until the purge
  elseif m.state == WAITING then
    free(m)
  elseif isMoving[m.state] then
    move(m, m.state)
  elseif m.state == PUSHED and pushDeadline(m) > now and isAlive(m.holder) then
    enter(m, PUSHED, pushDeadline(m))
  else
    fail(m, 0)
  end
end

-- The messages that index entries stand for, until there are about "limit" of them.
local function messagesOf(entries, limit)
  local list = {}
  loadMessages(entries)
  for _, entry in ipairs(entries) do
    if #list >= limit then break end
    for _, m in ipairs(#entry > ID_LENGTH and split(sub(entry, ID_LENGTH + 1)) or { messages[entry] }) do
      list[#list + 1] = m
    end
  end
  return list
end

-- Ends the leases and waits that are over. The clock is rounded down, so "before now" is never early.
local function sweep(limit)
  local ids = call('ZRANGEBYSCORE', DUE, '-inf', '(' .. nowText, 'LIMIT', 0, limit)
  local known = {}
  local function isAlive(holder)
    if known[holder] == nil then known[holder] = alive(holder) end
    return known[holder]
  end
  for _, m in ipairs(messagesOf(ids, limit)) do expire(m, isAlive) end
end

-- Deletes a bounded part of what the first retired epoch left behind.
local function purge()
  local ids, chunks = withPrefix(OPEN, sub(retired, 1, EPOCH_LENGTH), 128), {}
  for _, m in ipairs(messagesOf(ids, 128)) do
    if m.key ~= NONE then
      local key = keyOf(m)
      key.changed = true
      while key.first ~= key.last and #chunks < 512 do
        chunks[#chunks + 1], key.first = chunkField(key, key.first), tostring(key.first + 1)
      end
      if key.first ~= key.last then break end
      key.members = ''
    end
    enter(m, SETTLED)
  end
  bulk('HDEL', KEYED, chunks)
  if #ids == 0 then call('HSET', STATE, 'retired', sub(retired, EPOCH_LENGTH + 1)) end
  reply.again = true
end
