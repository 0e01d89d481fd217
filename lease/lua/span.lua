-- Acks within spans. A step that has nothing else to do ends here, before the rest of the script is even set up.

local isIntact, retired, generation = intact()
if not isIntact then return '{"missing":true}' end

-- A call that is repeated because its reply was lost gets that reply, and has no second effect.
local LAST_REPLY = KEYS[11]
local earlier = call('GET', LAST_REPLY) or ''
local earlierTurn = sub(earlier, 1, #input.turn)
if earlierTurn == input.turn then return sub(earlier, #input.turn + 1) end
-- One that was overtaken on the way has been given up.
if earlierTurn > input.turn then return redis.error_reply('the step came too late') end
-- Redis has lost writes if it does not know of a step that it answered.
local lostWrites = input.answered and earlierTurn < input.answered

local function answer(text)
  call('SET', LAST_REPLY, input.turn .. text, 'PX', REPLY_MS)
  return text
end

-- A retired epoch stays listed until the last of its messages has been purged.
local function isLive(id)
  return not retired or retired == '' or not string.find(retired, sub(id, 1, EPOCH_LENGTH), 1, true)
end

local spans, changedSpans = {}, {}

local function loadSpans(deliveries)
  local texts = call('HMGET', SPANS, unpack(deliveries))
  for i, delivery in ipairs(deliveries) do
    if spans[delivery] == nil then spans[delivery] = texts[i] and decodeSpan(texts[i], delivery) end
  end
end

local function touchSpan(span)
  if not span.changed then span.changed, changedSpans[#changedSpans + 1] = true, span end
end

local function storeSpans()
  if #changedSpans == 0 then return end
  local put = {}
  for _, span in ipairs(changedSpans) do
    span.changed = false
    if span.mask > 0 then
      push2(put, span.delivery, span.mask .. span.rest)
    else
      local entry = spanEntry(span)
      call('HDEL', SPANS, span.delivery)
      call('ZREM', OPEN, entry)
      call('ZREM', DUE, entry)
    end
  end
  bulk('HSET', SPANS, put)
  changedSpans = {}
end

-- A verdict is a letter, a message id, a delivery id and perhaps a number: for acks and arrivals of how many
-- consecutive messages, for the others milliseconds.
local ID_END, DELIVERY_END = 21, 29
local verdictList = input.verdicts or {}
-- accepted has a '1' for each message of a verdict that a span took; "others" has the positions of the rest.
local accepted, others = {}, {}

-- Returns a verdict's letter, its count of messages and its milliseconds.
local function readVerdict(entry)
  local kind, number = sub(entry, 1, 1), #entry > DELIVERY_END and sub(entry, DELIVERY_END + 1) + 0
  if kind == 'a' or kind == 'w' then return kind, number or 1, 0 end
  return kind, 1, number or 0
end

if #verdictList > 0 then
  local deliveries, unheld = {}, {}
  for i, entry in ipairs(verdictList) do deliveries[i] = sub(entry, ID_END + 1, DELIVERY_END) end
  loadSpans(deliveries)
  for i, entry in ipairs(verdictList) do
    local span, kind, count, offset, bits = spans[deliveries[i]]
    if span and sub(entry, 2, 1 + EPOCH_LENGTH) == spanEpoch(span) and isLive(spanEpoch(span)) then
      kind, count = readVerdict(entry)
      offset = offsetOf(sub(entry, 2, ID_END))
      bits = (kind == 'a' or kind == 'w') and unackedBits(span, offset, count)
    end
    if not bits then
      others[#others + 1] = i
    else
      if kind == 'w' then
        if spanState(span) == 'U' then span.rest = ' P' .. sub(span.rest, 3) end
      else
        span.mask = span.mask - bits
        if spanState(span) ~= 'L' then
          local holder, since = string.match(span.rest, '^ . %S+ (%S+) %S+ (%d+)')
          for at = offset, offset + count - 1 do
            local id = idAt(spanEpoch(span), at)
            noteFinished({ id = id, holder = holder, since = since })
            unheld[#unheld + 1] = holder .. span.delivery .. id
          end
        end
      end
      accepted[i] = string.rep('1', count)
      touchSpan(span)
    end
  end
  bulk('ZREM', HELD, unheld)
  if #others == 0 and input.onlyVerdicts and not lostWrites then
    storeSpans()
    storePaces()
    return answer('{"brief":true,"accepted":"' .. table.concat(accepted) .. '"}')
  end
end
