-- Takes the new part of what an instance has read from a queue.

-- Bounds Redis against consumers that receive and never ack. Retry queues stop at half, to leave room for the rest.
local MAX_UNSETTLED = 1000000
-- A retry that is further off than this goes back to the broker's delay levels.
local LONGEST_RETRY_WAIT_MS = 10000

-- The queue that an epoch names, or false once a reset has retired the epoch.
local queueAt, storeQueues = cached(STATE, 'e:', function(text)
  return text and cjson.decode(text)
end, cjson.encode)

local function admitRetry(id, retry)
  local m = newMessage(id, retry.topic or NONE, NONE)
  m.attempt = retry.attempt
  if not retry.topic then
    move(m, TO_DEAD_LETTERS)
  elseif policy.stepAside and retry.due - now > LONGEST_RETRY_WAIT_MS then
    stepAside(m, retry.due)
  else
    retryIn(m, retry.due - now)
  end
end

-- Returns false if the message would have to be parked and the queue has no room for that.
local function admitKeyed(queue, id, digest, fresh)
  local key = keyNamed(sub(id, 1, EPOCH_LENGTH) .. digest)
  if key.members == '' then
    key.members, key.changed = sub(id, EPOCH_LENGTH + 1), true
    fresh[#fresh + 1] = newMessage(id, queue.topic, digest)
  elseif parkedIn(key.epoch).count < policy.parkLimit then
    park(key, id)
  else
    return false
  end
  return true
end

local function admitEntries(queue, offer, fresh, stock)
  if offer.dense then stock[#stock + 1] = { epoch = offer.epoch, from = queue.cursor, next = offer.next } end
  local overlaps = offer.from < queue.cursor
  for i, id in ipairs(offer.ids or {}) do
    if not overlaps or offsetOf(id) >= queue.cursor then
      if offer.retries then
        admitRetry(id, offer.retries[i])
      elseif not offer.keys or offer.keys[i] == '' then
        fresh[#fresh + 1] = newMessage(id, queue.topic, NONE)
      elseif not admitKeyed(queue, id, offer.keys[i], fresh) then
        queue.cursor = offsetOf(id)
        return false
      end
    end
  end
  queue.cursor, queue.mark = offer.next, offer.mark or queue.mark
  return true
end

-- Adds the messages that can go out at once to "fresh" or, as bare ranges of offsets, to "stock".
-- Reports where each queue now stands.
local function admit(offers, fresh, stock)
  for _, offer in ipairs(offers or {}) do
    local queue, full, before = queueAt(offer.epoch), false, fresh and #fresh
    if not queue then
      append('queues', { epoch = offer.epoch, retired = true })
    else
      if offer.from <= queue.cursor and queue.cursor < offer.next then
        queue.changed = true
        full = call('HLEN', MESSAGES) > (offer.retries and MAX_UNSETTLED / 2 or MAX_UNSETTLED) or
          not admitEntries(queue, offer, fresh, stock)
      end
      local parked = parkedIn(offer.epoch).count
      append('queues', {
        epoch = offer.epoch, cursor = queue.cursor, parked = parked > 0 and parked or nil, full = full or nil,
        found = fresh and #fresh > before or nil, mark = queue.mark ~= offer.mark and queue.mark or nil,
      })
    end
  end
end
