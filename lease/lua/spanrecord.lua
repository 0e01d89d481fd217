-- A span is the lease of consecutive messages without keys on their first delivery: one record for the batch,
-- named by the delivery id, with a bit for each message that is not yet acked. While a consumer only acks, which is
-- nearly always, that is all its messages ever cost. Anything else first splits the span into message records.

local function decodeSpan(text, delivery)
  local mask, rest = string.match(text, '^(%d+)( .*)$')
  -- rest is " <state> <first id> <holder> <topic> <since> <deadline>"
  return { delivery = delivery, mask = mask + 0, rest = rest, first = tonumber(sub(rest, 12, 23), 16) }
end

local function spanState(span) return sub(span.rest, 2, 2) end
local function spanEpoch(span) return sub(span.rest, 4, 11) end

-- How a span appears in the indexes of open messages and of deadlines.
local function spanEntry(span) return sub(span.rest, 4, 23) .. span.delivery end

-- The bits of consecutive messages, if the span has them all.
local function unackedBits(span, offset, count)
  local low, all = 2 ^ (offset - span.first), 2 ^ count - 1
  return low >= 1 and low <= span.mask and math.floor(span.mask / low) % (all + 1) == all and all * low
end
