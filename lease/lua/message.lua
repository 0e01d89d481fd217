-- An unsettled message: its record, its states, and the indexes that follow from them.

local LEASED, SENDING, PUSHED = 'L', 'U', 'P' -- held: by a simple consumer; by a push one, reply not yet or now known to have arrived
local WAITING, READY_TO_GO, BLOCKED = 'W', 'R', 'B' -- for its retry; for a receiver; for its key
local TO_DEAD_LETTERS, TO_RETRY_TOPIC = 'D', 'A' -- being copied
local SETTLED = 'S' -- never stored
local NONE, NEVER_DELIVERED = '-', '--------'

local isHeld = { L = true, U = true, P = true }
local isPushed = { U = true, P = true }
local isMoving = { D = true, A = true }
-- These have a deadline.
local isOut = { L = true, U = true, P = true, W = true, D = true, A = true }

-- "leavers" may have left their key free.
local messages, changed, leavers = {}, {}, {}
-- By topic, what this step gives receivers to look for: ready messages, and the first new deadline.
local readied, soonest = {}, {}

-- Retries sort first, then whatever has been ready longest.
local function readyEntry(m)
  return m.topic .. (m.attempt > 0 and '0' or '1') .. m.since .. m.id
end

local function heldEntry(m)
  return m.holder .. m.delivery .. m.id
end

local function loadMessages(ids)
  if #ids == 0 then return end
  local records = call('HMGET', MESSAGES, unpack(ids))
  for i, id in ipairs(ids) do
    if records[i] and not messages[id] then
      local state, topic, key, attempt, delivery, holder, since, failed =
        string.match(records[i], '^(.) ([^ ]+) ([^ ]+) (%d+) (........) ([^ ]+) (%d+) (.*)')
      local m = {
        id = id, state = state, topic = topic, key = key, attempt = tonumber(attempt), delivery = delivery,
        holder = holder, since = since, failed = failed, stored = true, inDue = isOut[state], changed = false,
      }
      if state == READY_TO_GO then
        m.inReady = readyEntry(m)
      elseif isPushed[state] then
        m.inHeld = heldEntry(m)
      end
      messages[id] = m
    end
  end
end

local function messageAt(id)
  if not messages[id] then loadMessages({ id }) end
  return messages[id]
end

local function newMessage(id, topic, key)
  local m = {
    id = id, state = BLOCKED, topic = topic, key = key, attempt = 0, delivery = NEVER_DELIVERED, holder = NONE,
    since = nowText, failed = '0', changed = true, deadline = false,
  }
  messages[id], changed[#changed + 1] = m, m
  return m
end

local function touch(m)
  if not m.changed then
    m.changed, changed[#changed + 1] = true, m
  end
end

-- Every change of state goes through here. Without a deadline, one that the message has stays.
local function enter(m, state, deadline)
  local steppingBack = state == BLOCKED or state == SETTLED
  if m.key ~= NONE and (steppingBack or m.state == BLOCKED) and isLive(m.id) then
    local key = keyOf(m)
    key.busy, key.changed = key.busy + (steppingBack and 0 or 1) - (m.state == BLOCKED and 0 or 1), true
    if state == SETTLED then dropMember(key, m.id) end
    if steppingBack then leavers[#leavers + 1] = m end
  end
  if state == READY_TO_GO then m.since, readied[m.topic] = nowText, true end
  if deadline and deadline < (soonest[m.topic] or deadline + 1) then soonest[m.topic] = deadline end
  m.state, m.deadline = state, deadline or m.deadline
  touch(m)
end

-- Offers a message again. One with a key first waits until no other member is out.
local function free(m)
  enter(m, m.key == NONE and READY_TO_GO or BLOCKED)
end

-- Readies the head of each key that has become free.
local function advanceKeys()
  for _, m in ipairs(leavers) do
    local key = keyOf(m)
    if key.busy == 0 then
      local head
      if key.members ~= '' then
        head = messageAt(key.epoch .. sub(key.members, 1, OFFSET_LENGTH))
      else
        local id = unpark(key)
        head = id and newMessage(id, m.topic, m.key)
      end
      if head and head.state == BLOCKED then enter(head, READY_TO_GO) end
    end
  end
  leavers = {}
end

-- Turns the span of a delivery, if it has one, into message records, and returns those.
local function split(delivery)
  if spans[delivery] == nil then loadSpans({ delivery }) end
  local span, members = spans[delivery], {}
  if not span then return members end
  local holder, topic, since, deadline = string.match(span.rest, '^ . %S+ (%S+) (%S+) (%d+) (%d+)$')
  local offset = span.first
  while span.mask > 0 do
    if span.mask % 2 == 1 then
      local m = newMessage(idAt(spanEpoch(span), offset), topic, NONE)
      m.state, m.attempt, m.delivery, m.holder, m.since, m.deadline = spanState(span), 1, delivery, holder, since, deadline + 0
      m.inHeld = isPushed[m.state] and heldEntry(m) or nil
      members[#members + 1] = m
    end
    span.mask, offset = math.floor(span.mask / 2), offset + 1
  end
  touchSpan(span)
  return members
end

-- Printing a number is slow.
local SMALL = { [0] = '0', '1' }

-- Writes the changed messages and brings the indexes in line, with one command for each kind of write.
local function storeMessages()
  storeSpans()
  if #changed == 0 then return end
  local put, drop, opened = {}, {}, {}
  local dueAdd, dueDrop, readyAdd, readyDrop, heldAdd, heldDrop = {}, {}, {}, {}, {}, {}
  local deadline, deadlineText
  for _, m in ipairs(changed) do
    local id, state = m.id, m.state
    if state == SETTLED then
      drop[#drop + 1] = id
    else
      push2(put, id, state .. ' ' .. m.topic .. ' ' .. m.key .. ' ' .. (SMALL[m.attempt] or m.attempt) .. ' ' .. m.delivery .. ' ' ..
        m.holder .. ' ' .. m.since .. ' ' .. m.failed)
      if not m.stored then push2(opened, '0', id) end
    end
    if not isOut[state] then
      if m.inDue then dueDrop[#dueDrop + 1] = id end
    elseif m.deadline then
      if m.deadline ~= deadline then deadline, deadlineText = m.deadline, tostring(m.deadline) end
      push2(dueAdd, deadlineText, id)
    end
    local ready = state == READY_TO_GO and readyEntry(m) or nil
    if ready ~= m.inReady then
      readyDrop[#readyDrop + 1] = m.inReady
      if ready then push2(readyAdd, '0', ready) end
      m.inReady = ready
    end
    local held = isPushed[state] and heldEntry(m) or nil
    if held ~= m.inHeld then
      heldDrop[#heldDrop + 1] = m.inHeld
      if held then push2(heldAdd, '0', held) end
      m.inHeld = held
    end
    m.stored, m.inDue, m.changed = true, isOut[state], false
    if m.deadline then m.deadline = false end
  end
  bulk('HDEL', MESSAGES, drop)
  bulk('ZREM', OPEN, drop)
  bulk('ZREM', DUE, dueDrop)
  bulk('ZREM', READY, readyDrop)
  bulk('ZREM', HELD, heldDrop)
  bulk('HSET', MESSAGES, put)
  bulk('ZADD', OPEN, opened)
  bulk('ZADD', DUE, dueAdd)
  bulk('ZADD', READY, readyAdd)
  bulk('ZADD', HELD, heldAdd)
  changed = {}
end
