-- Leases a topic's ready and fresh messages to the calling instance's receivers.

-- Spans escape the cap on unsettled messages, and inspections read them all at once.
local MAX_SPANS = 2000

local function idsOf(entries)
  local ids = {}
  for i, entry in ipairs(entries) do ids[i] = sub(entry, -ID_LENGTH) end
  loadMessages(ids)
  return ids
end

local function lease(m, receiver, batch)
  m.attempt, m.delivery, m.holder, m.since = m.attempt + 1, receiver.delivery, receiver.holder, nowText
  if receiver.push then
    enter(m, SENDING, pushDeadline(m))
  else
    enter(m, LEASED, now + receiver.ms)
  end
  batch[#batch + 1] = m
end

-- Leases the start of a range of stock as a span, and returns its first id, unless no span can be had.
local function leaseSpan(receiver, topic, range, count)
  local first = idAt(range.epoch, range.from)
  local deadline = receiver.push and pushDeadline({ since = nowText }) or now + receiver.ms
  local deadlineText = tostring(deadline)
  local record = (2 ^ count - 1) .. ' ' .. (receiver.push and SENDING or LEASED) .. ' ' .. first .. ' ' .. receiver.holder ..
    ' ' .. topic .. ' ' .. nowText .. ' ' .. deadlineText
  if spans[receiver.delivery] or call('HLEN', SPANS) > MAX_SPANS or call('HSETNX', SPANS, receiver.delivery, record) == 0 then
    return nil
  end
  call('ZADD', OPEN, '0', first .. receiver.delivery)
  call('ZADD', DUE, deadlineText, first .. receiver.delivery)
  if receiver.push then
    local held, prefix = {}, receiver.holder .. receiver.delivery .. range.epoch
    for offset = range.from, range.from + count - 1 do push2(held, '0', idAt(prefix, offset)) end
    bulk('ZADD', HELD, held)
  end
  soonest[topic], range.from = min(soonest[topic] or deadline, deadline), range.from + count
  return first
end

local function fromStock(stock, topic)
  local range = stock[#stock]
  range.from = range.from + 1
  if range.from == range.next then stock[#stock] = nil end
  return newMessage(idAt(range.epoch, range.from - 1), topic, NONE)
end

-- Leases "count" messages of the stock, as far as possible in a span. Returns its first id and its size.
local function leaseStock(receiver, topic, stock, count, batch)
  local range = stock[#stock]
  local size = min(count, range.next - range.from)
  local first = leaseSpan(receiver, topic, range, size)
  if not first then
    size = 0
  elseif range.from == range.next then
    stock[#stock] = nil
  end
  for _ = size + 1, count do lease(fromStock(stock, topic), receiver, batch) end
  return first, size
end

-- Fills the batch with what is parked behind its keys. After a failure a key goes one message at a time until
-- its members are through, so that one bad message does not use up the attempts of those behind it.
local function leaseRuns(receiver, batch, room)
  local heads = {}
  for _, m in ipairs(batch) do
    if m.key ~= NONE and m.attempt == 1 and #keyOf(m).members == OFFSET_LENGTH then heads[#heads + 1] = m end
  end
  for i, head in ipairs(heads) do
    for _ = 1, ceil((room - #batch) / (#heads - i + 1)) do
      local id = unpark(keyOf(head))
      if not id then break end
      lease(newMessage(id, head.topic, head.key), receiver, batch)
    end
  end
end

local function grantOf(position, batch, span, size)
  local ids, attempts = {}, {}
  for i, m in ipairs(batch) do ids[i], attempts[i] = m.id, m.attempt end
  return { receiver = position - 1, ids = table.concat(ids), attempts = attempts[1] and attempts, span = span, size = span and size }
end

-- What a push consumer already holds under the delivery id that it asks for again.
local function earlierBatch(receiver)
  local batch = {}
  split(receiver.delivery)
  for _, id in ipairs(idsOf(withPrefix(HELD, receiver.holder .. receiver.delivery, LARGEST_WINDOW))) do
    if isLive(id) then batch[#batch + 1] = messages[id] end
  end
  return batch
end

local function roomOf(receiver)
  return receiver.push and min(receiver.max, pushRoom(receiver.holder)) or receiver.max
end

-- Answers the receivers that cannot take anything new. Returns the positions of the others, and their room.
local function screen(receivers, grants)
  local able, room = {}, 0
  for i, receiver in ipairs(receivers) do
    local earlier = receiver.again and earlierBatch(receiver)
    if earlier and #earlier > 0 then
      grants[#grants + 1] = grantOf(i, earlier)
    elseif roomOf(receiver) == 0 then
      grants[#grants + 1] = { receiver = i - 1, capped = true }
    else
      able[#able + 1], room = i, room + roomOf(receiver)
    end
  end
  return able, room
end

-- The ready messages in their order, then the fresh ones. Also returns how many stay ready beyond these.
local function candidatesOf(topic, fresh, room)
  local candidates = {}
  local entries = withPrefix(READY, topic, max(room, 1))
  for _, id in ipairs(idsOf(entries)) do
    if isLive(id) then candidates[#candidates + 1] = messages[id] else enter(messages[id], BLOCKED) end
  end
  local beyond = #entries < max(room, 1) and 0 or countPrefix(READY, topic) - #entries
  for _, m in ipairs(fresh) do candidates[#candidates + 1] = m end
  return candidates, beyond
end

local function anyKeyed(candidates)
  for _, m in ipairs(candidates) do
    if m.key ~= NONE then return true end
  end
  return false
end

-- Deals out "share" messages, candidates before stock: in full batches when there is plenty, else evenly.
-- Returns how many went.
local function deal(request, able, grants, supply, share, me, plenty)
  local taken, candidates = 0, supply.candidates
  for _, i in ipairs(able) do
    local receiver, batch, span, size = request.receivers[i], {}, nil, 0
    local room = roomOf(receiver)
    local count = min(room, #candidates + supply.stocked - taken, plenty and room or ceil((share - taken) / me.waiting))
    if count > 0 then
      for k = taken + 1, min(taken + count, #candidates) do lease(candidates[k], receiver, batch) end
      if #batch < count then span, size = leaseStock(receiver, request.topic, supply.stock, count - #batch, batch) end
      if receiver.runs then leaseRuns(receiver, batch, room - size) end
      if receiver.push then noteTaken(receiver.holder, span or batch[1].id, #batch + size) end
      call('HINCRBY', NOTES, 'n' .. receiver.holder, SMALL[#batch + size] or #batch + size)
      grants[#grants + 1], taken, me.waiting = grantOf(i, batch, span, size), taken + count, me.waiting - 1
    end
  end
  return taken
end

local function serve(request)
  local topic = request.topic
  if call('HGET', STATE, 'v:' .. topic) ~= request.filter then return { stale = true } end
  local fresh, stock, stocked, grants, receivers = {}, {}, 0, {}, request.receivers or {}
  admit(request.offers, fresh, stock)
  for _, range in ipairs(stock) do stocked = stocked + range.next - range.from end
  local able, room = screen(receivers, grants)
  local candidates, beyond = candidatesOf(topic, fresh, room)
  local supply, waiting = #candidates + stocked + beyond, #able + request.unlisted

  local fleet = fleetOf(topic)
  local me = joinFleet(fleet, waiting, request.backlog)
  local taken, yielded = 0, false
  if supply > 0 and #able > 0 then
    -- Free keys are scarce even in a backlog.
    local plenty = request.backlog and not anyKeyed(candidates)
    local share, contested = supply, false
    if not plenty then share, contested = fairShare(fleet, me, supply) end
    taken = deal(request, able, grants, { candidates = candidates, stock = stock, stocked = stocked }, share, me, plenty)
    yielded = share < supply and taken >= share
    if contested then me.pass, fleet.changed = me.pass + taken / waiting, true end
    if taken > 0 then fleet.yielded = nil end
    if yielded then fleet.yielded = fleet.yielded or now end
  end
  if me.waiting > 0 then fleet.changed = true end
  for k = taken + 1, #candidates do
    if candidates[k].state ~= READY_TO_GO then enter(candidates[k], READY_TO_GO) end
  end
  while #stock > 0 do enter(fromStock(stock, topic), READY_TO_GO) end
  -- The others hear of what is left when it is theirs to take, not while this instance is still at it.
  readied[topic] = supply > taken and (yielded or me.waiting == 0) or nil

  local rank, peers = rankIn(fleet)
  -- What has its usual value is left out: printing it takes time.
  return {
    grants = grants[1] and grants, ready = supply - taken, yielded = yielded or nil,
    waiting = me.waiting > 0 and me.waiting or nil, rank = rank > 0 and rank or nil, peers = peers > 1 and peers or nil,
  }
end
