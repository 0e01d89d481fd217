-- An ordering key's record. Its "members" have message records; "busy" counts those that are not blocked.
-- Everything behind them is parked as bare offsets: "front", then numbered chunks, then "back".

local CHUNK = 16

local keyNamed, storeKeys = cached(KEYED, 'k', function(text, name)
  local busy, first, last, members, front, back = string.match(text or '0 0 0 ,,', '^(%d+) (%d+) (%d+) ([^,]*),([^,]*),(.*)')
  -- The chunk numbers stay text until they change: few steps need them, and printing a number is slow.
  return {
    name = name, epoch = sub(name, 1, EPOCH_LENGTH), busy = busy + 0,
    first = first, last = last, members = members, front = front, back = back, changed = false,
  }
end, function(key)
  return key.members ~= '' and (key.busy == 1 and '1' or key.busy) .. ' ' .. key.first .. ' ' .. key.last .. ' ' ..
    key.members .. ',' .. key.front .. ',' .. key.back
end)

-- How many messages of an epoch are parked.
local parkedIn, storeParked = cached(STATE, 'p:', function(text)
  return { count = (text or 0) + 0 }
end, function(parked)
  return parked.count > 0 and tostring(parked.count)
end)

local function keyOf(message)
  return keyNamed(sub(message.id, 1, EPOCH_LENGTH) .. message.key)
end

local function chunkField(key, number)
  return 'c' .. key.name .. number
end

local function countParked(key, change)
  local parked = parkedIn(key.epoch)
  parked.count, parked.changed, key.changed = parked.count + change, true, true
end

local function park(key, id)
  key.back = key.back .. sub(id, EPOCH_LENGTH + 1)
  if #key.back == CHUNK * OFFSET_LENGTH then
    call('HSET', KEYED, chunkField(key, key.last), key.back)
    key.last, key.back = tostring(key.last + 1), ''
  end
  countParked(key, 1)
end

-- Makes the key's oldest parked message a member and returns its id, or nil if none is parked.
local function unpark(key)
  if key.front == '' then
    if key.first ~= key.last then
      key.front = call('HGET', KEYED, chunkField(key, key.first))
      call('HDEL', KEYED, chunkField(key, key.first))
      key.first = tostring(key.first + 1)
    elseif key.back ~= '' then
      key.front, key.back = key.back, ''
    else
      return nil
    end
  end
  local offset = sub(key.front, 1, OFFSET_LENGTH)
  key.members, key.front = key.members .. offset, sub(key.front, OFFSET_LENGTH + 1)
  countParked(key, -1)
  return key.epoch .. offset
end

local function dropMember(key, id)
  local offset = sub(id, EPOCH_LENGTH + 1)
  for at = 1, #key.members, OFFSET_LENGTH do
    if sub(key.members, at, at + OFFSET_LENGTH - 1) == offset then
      key.members = sub(key.members, 1, at - 1) .. sub(key.members, at + OFFSET_LENGTH)
      return
    end
  end
end
