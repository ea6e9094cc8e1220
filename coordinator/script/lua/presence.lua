-- Which waiters are still there. A coordinator answers for all of its own with one heartbeat, in the field
--   "c:<coordinator id>" = <deadline> <pace> <epoch>
-- <pace> is "<offer ms> <claim ms>": how long an offer to one of its waiters stands, and how long a claim by one
-- (see queue.lua). <epoch> changes when the field is made anew or a notice goes unheard. Without the field, as for
-- version 0.1.0, each entry goes by its own deadline.
--
-- Borrows  caller (batch.lua); digits, now, nowText, readGrace (state.lua); NONE, get, put (entry.lua)
-- Gives    POLL_MS, WAITER_MS, addressOf, coordinatorOf, deadlineOf, markSilent, presenceOf, showPresence

-- A sign of life lasts this long, and is given this often.
local WAITER_MS, POLL_MS = 2000, 600
local callerCoordinator, callerPace = match(caller, '^(%S+) (.*)')
local presences, hasShown, graceFrom, graceUntil = {}, false, nil, nil

local function addressOf(entry)
  return entry.terms.via == NONE and entry.id or entry.terms.via
end

local function coordinatorOf(entry)
  return match(addressOf(entry), '^[^.]*')
end

local function presenceOf(coordinator)
  if presences[coordinator] == nil then
    local deadline, pace, epoch = match(get('c:' .. coordinator) or '', '(%d+) (%d+ %d+) (%d+)')
    presences[coordinator] = deadline and { deadline = deadline + 0, pace = pace, epoch = epoch } or false
  end
  return presences[coordinator]
end

local function setPresence(coordinator, deadline, pace)
  local epoch = presenceOf(coordinator) and presenceOf(coordinator).epoch or nowText
  presences[coordinator] = { deadline = deadline, pace = pace, epoch = epoch }
  put('c:' .. coordinator, digits(deadline) .. ' ' .. pace .. ' ' .. epoch)
end

-- Returns the caller's epoch.
local function showPresence()
  if not hasShown then setPresence(callerCoordinator, now + WAITER_MS, callerPace) end
  hasShown = true
  return presences[callerCoordinator].epoch
end

-- It has let a reservation lapse, so its other waiters are passed over without one until it is heard again.
local function markSilent(coordinator)
  local presence = coordinator ~= callerCoordinator and presenceOf(coordinator)
  if presence and presence.deadline > now then setPresence(coordinator, now, presence.pace) end
end

-- When an entry counts as gone. With `isStrict`, a silence of Redis's is no excuse.
local function deadlineOf(entry, isStrict)
  local deadline = entry.deadline
  if entry.state == 'held' then return deadline end
  local coordinator = coordinatorOf(entry)
  if coordinator == callerCoordinator then
    -- The caller is plainly there. It lets a reservation go only if it has forgotten the waiter.
    return entry.state == 'ready' and deadline + WAITER_MS or now + WAITER_MS
  end
  local presence = entry.state == 'waiting' and presenceOf(coordinator)
  if presence then deadline = math.max(presence.deadline, entry.token ~= '0' and deadline or 0) end
  if deadline > now or isStrict then return deadline end
  if not graceFrom then graceFrom, graceUntil = readGrace() end
  return deadline > graceFrom and graceUntil or deadline
end
