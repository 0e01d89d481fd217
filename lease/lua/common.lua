-- Shared by every script: the keys of one group, the clock, and bulk commands.
-- docs/architecture.md describes the format.

local STATE, MESSAGES, SPANS, KEYED = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local OPEN, DUE, READY, HELD = KEYS[5], KEYS[6], KEYS[7], KEYS[8]
-- Losing one of these costs no message.
local MEMBERS, NOTES = KEYS[9], KEYS[10]

local call, sub, min, max, ceil = redis.call, string.sub, math.min, math.max, math.ceil
local input = cjson.decode(ARGV[1])
local clock = call('TIME')
local nowText = clock[1] .. sub('00000' .. clock[2], -6, -4)
local now = nowText + 0

-- Runs a command over any number of arguments, in slices that fit Lua's stack.
local function bulk(command, key, arguments)
  for first = 1, #arguments, 1000 do
    call(command, key, unpack(arguments, first, min(first + 999, #arguments)))
  end
end

local function push2(list, first, second)
  local n = #list
  list[n + 1], list[n + 2] = first, second
end

-- Each vital key holds a sentinel, so a missing one was flushed or evicted and the rest cannot be trusted.
-- Also returns the epochs that wait to be purged, and a token that changes with every new epoch.
local function intact()
  local fields = call('HMGET', STATE, 'format', 'retired', 'generation')
  if fields[1] and fields[1] ~= FORMAT then
    error('GANTRY_FORMAT ' .. fields[1])
  end
  return call('EXISTS', unpack(KEYS, 1, 8)) == 8, fields[2], fields[3]
end

local function alive(holder)
  local seen = call('ZSCORE', MEMBERS, holder)
  return seen and tonumber(seen) > now - ALIVE_MS
end

-- A message id is an epoch (8 characters) and an offset (12 hex digits), so ids sort in stored order.
local EPOCH_LENGTH, OFFSET_LENGTH, ID_LENGTH = 8, 12, 20

local function offsetOf(id)
  return tonumber(sub(id, EPOCH_LENGTH + 1, ID_LENGTH), 16)
end

local function idAt(epoch, offset)
  return epoch .. string.format('%012x', offset)
end

local function withPrefix(key, prefix, limit)
  return call('ZRANGEBYLEX', key, '[' .. prefix, '(' .. prefix .. '~', 'LIMIT', 0, limit)
end

local function countPrefix(key, prefix)
  return call('ZLEXCOUNT', key, '[' .. prefix, '(' .. prefix .. '~')
end
