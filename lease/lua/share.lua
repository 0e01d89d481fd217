-- Shares scarce messages among the fleet's waiting receivers, and wakes the instances that have some.
-- Per topic, each instance has a count of waiting receivers and a "pass": messages taken per receiver.

-- An instance looks again at least this often, whatever it is told.
local BACKSTOP_MS = 5000
local ROTATE_MS = 5000
-- An instance that was away is owed, or owes, at most this many messages per receiver.
local MAX_LEAD = 8

local fleetOf, storeFleets = cached(NOTES, 'w', function(text)
  local fleet = text and cjson.decode(text) or { instances = {} }
  for name, instance in pairs(fleet.instances) do
    if instance.seen < now - 3 * BACKSTOP_MS then fleet.instances[name] = nil end
  end
  return fleet
end, function(fleet)
  return next(fleet.instances) and cjson.encode(fleet)
end)

local function joinFleet(fleet, waiting, backlog)
  local me = fleet.instances[input.instance] or { pass = 0, alarm = 0, waiting = 0, seen = 0 }
  -- An instance that serves its receivers as they come has little to tell the others.
  if me.waiting > 0 or me.backlog ~= backlog or now - me.seen > 250 then fleet.changed = true end
  me.waiting, me.seen, me.backlog, me.absent = waiting, now, backlog, nil
  fleet.instances[input.instance] = me
  return me
end

-- How many of "supply" messages bring this instance's receivers level with the others.
-- Also says whether any of them waits.
local function fairShare(fleet, me, supply)
  local lapsed = fleet.yielded and now - fleet.yielded >= YIELD_MS
  local waiting, passes, lowest = 0, 0, nil
  for _, other in pairs(fleet.instances) do
    if other ~= me and other.waiting > 0 then
      if lapsed then
        other.absent, fleet.changed = true, true
      elseif not other.absent then
        waiting, passes = waiting + other.waiting, passes + other.pass * other.waiting
        lowest = min(lowest or other.pass, other.pass)
      end
    end
  end
  if not lowest then return supply end
  me.pass = min(max(me.pass, lowest - MAX_LEAD), lowest + MAX_LEAD)
  local level = (supply + passes + me.pass * me.waiting) / (waiting + me.waiting)
  return min(max(ceil((level - me.pass) * me.waiting - 1e-6), 0), supply), true
end

-- This instance's place among those that are working through a backlog, so that each can prefer other queues.
-- Places rotate, or the queues of an instance with fewer receivers would fall ever further behind.
local function rankIn(fleet)
  local rank, peers = 0, 1
  for name, other in pairs(fleet.instances) do
    if name ~= input.instance and other.backlog and other.seen > now - 1000 then
      rank, peers = rank + (name < input.instance and 1 or 0), peers + 1
    end
  end
  return (rank + math.floor(now / ROTATE_MS)) % peers, peers
end

local function wake(topic, deadline)
  for name, instance in pairs(fleetOf(topic).instances) do
    if name ~= input.instance and instance.waiting > 0 and (not deadline or deadline < instance.alarm) then
      call('PUBLISH', input.channel .. name, topic .. input.group)
    end
  end
end

-- Tells each instance with waiting receivers what it would otherwise learn too late.
local function announce(served)
  for topic in pairs(readied) do
    wake(topic)
    if not served[topic] then append('woken', topic) end
  end
  for topic, deadline in pairs(soonest) do
    if not readied[topic] and deadline < now + BACKSTOP_MS then wake(topic, deadline) end
  end
end
