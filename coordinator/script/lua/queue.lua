-- The one queue behind exclusive locks, shared locks and semaphores. A lock passes to a waiter in one of two ways:
--
-- By an offer. The lock is reserved, the waiter is told, and its next request starts the hold. A reservation lapses
-- quickly. The waiter is then dropped, and comes back to its old place with the time at which it first arrived.
-- A slow waiter, whose process keeps missing its offers, has named a later deadline for the next one.
--
-- By a standing claim, which saves a round trip. The first waiter asks ahead of time, its TTL starts at once, and
-- the release grants it the lock. Nobody passes a claim that may have been granted until its waiter withdraws it or
-- that TTL ends. So a replica that has the claim keeps the others out, even if it misses the grant. A release that
-- comes after the claim's time, which is a few ms unless the waiter is slow, makes an offer instead: it may have died.
--
-- A notice is "<address> <news>", and the news is one of
--   ready                     ask again now
--   next <due ms> <held ms>   you are first in line; ask again at <due ms>. The last hold lasted <held ms>
--   granted <token> <claim>   the claim with that deadline has become a hold
--   expired <token> | revoked <by> <reason>
--
-- Borrows  notices (batch.lua); digits, mint, now, nowText (state.lua); CLAIMED, KEPT, NONE, SLOW, edit, insert,
--          read, unlink (entry.lua); audit, auditSwept (audit.lua); POLL_MS, WAITER_MS, addressOf, coordinatorOf,
--          deadlineOf, markSilent, presenceOf (presence.lua)
-- Gives    advance, budget, callerId, callerOwner, cutOff, dropClaim, dueIn, enqueue, expire, hasClaim, hasRoom,
--          holdUntil, isHurried, isSemaphore, liveEntry, mayClaim, notify, placeOf, remove, reserve

-- Entries that one call may expire or admit. What is left waits for the next call, so Redis stays responsive.
local budget = 100
-- The lease and owner that the current operation is for. It learns from its reply, and needs no notice.
local callerId, callerOwner
-- True if the current operation will not wait to see whether an overdue waiter comes back.
local isHurried

local function noticeTo(entry, news)
  return { coordinator = coordinatorOf(entry), message = addressOf(entry) .. ' ' .. news }
end

-- Redis writes first to the client that it was last given something for, so what can wait is published first.
local function notify(entry, news, canWait)
  if entry.id == callerId then return end
  entry.notice = noticeTo(entry, news)
  table.insert(notices, canWait and 1 or #notices + 1, entry.notice)
end

-- Several requests may act for one lease, and its notices go to the last that asked. One that is cut off must poll.
local function cutOff(entry, via)
  if entry.state == 'held' or entry.terms.via == via then return end
  table.insert(notices, noticeTo(entry, 'next ' .. POLL_MS))
end

local function isSemaphore(kind)
  return kind ~= 'exclusive' and kind ~= 'shared' and kind ~= NONE
end

local function hasRoom(lock, terms)
  if lock.holders == 0 then return true end
  if terms.kind ~= lock.kind then return false end
  return terms.kind == 'shared' or lock.holders + lock.extra + terms.extra < (tonumber(terms.kind) or 1)
end

local function hasClaim(entry)
  return entry.token == CLAIMED and entry.state == 'waiting' and entry.deadline > now
end

-- Only a lone holder's own release can show that a claim was not granted, so only behind one is a claim made. If
-- that holder crashes, the claim ends at about the same time as its hold.
local function mayClaim(lock, entry)
  if lock.firstWaiter ~= entry.id or lock.kind ~= 'exclusive' then return false end
  local ahead = read(lock, lock.first).terms
  return ahead.via == NONE and entry.terms.ttlMs + 0 <= ahead.ttlMs + WAITER_MS
end

-- For a holder that has never sent a release before. No claim behind it can have been granted then, even by a
-- primary that has failed since. With `isFreshKept`, one that has only just been made is left.
local function dropClaim(lock, isFreshKept)
  local entry = read(lock, lock.firstWaiter)
  if not (entry and hasClaim(entry)) then return end
  local claimedAt, presence = entry.deadline - entry.terms.ttlMs, presenceOf(coordinatorOf(entry))
  if isFreshKept and presence and now - claimedAt <= match(presence.pace, ' (%d+)') + 0 then return end
  edit(lock, entry.id).token, entry.deadline = '0', claimedAt + WAITER_MS
end

-- The id of the entry behind which a waiter belongs that first arrived at `since`. The search starts at the first
-- of two hints that is still waiting, or else at the front, and is short.
local function placeOf(lock, since, hint, otherHint)
  if lock.firstWaiter == NONE or read(lock, lock.last).since + 0 < since then return lock.last end
  local previous = read(lock, lock.firstWaiter).previous
  for _, id in ipairs({ otherHint, hint }) do
    if read(lock, id) and read(lock, id).state == 'waiting' then previous = id end
  end
  for _ = 1, 100 do
    local entry = read(lock, previous == NONE and lock.first or read(lock, previous).next)
    if not entry or (entry.since + 0 >= since and not hasClaim(entry)) then break end
    previous, budget = entry.id, budget - 1 / 8
  end
  return previous
end

local function enqueue(lock, entry, previous)
  local following = previous == lock.last and NONE or previous == NONE and lock.first or read(lock, previous).next
  insert(lock, entry, previous, following)
  lock.waiters = lock.waiters + 1
  if lock.firstWaiter ~= following then return end
  lock.firstWaiter = entry.id
  -- It may be asleep in the belief that it is first.
  if following ~= NONE then notify(read(lock, following), 'next ' .. POLL_MS) end
end

local function remove(lock, entry)
  if lock.firstWaiter == entry.id then lock.firstWaiter = entry.next end
  if entry.state == 'waiting' then lock.waiters = lock.waiters - 1 else lock.holders = lock.holders - 1 end
  if entry.state ~= 'waiting' then lock.extra = lock.extra - entry.terms.extra end
  unlink(lock, entry)
end

local function expire(lock, entry, isSwept)
  budget = budget - 1
  remove(lock, entry)
  if entry.terms.via == KEPT then return end
  notify(entry, entry.state == 'held' and 'expired ' .. entry.token or 'ready')
  if entry.state == 'ready' then markSilent(coordinatorOf(entry)) end
  if entry.state ~= 'held' then return end
  if isSwept then return auditSwept(lock.name, entry.token, entry.terms.owner) end
  audit('expired', lock.name, entry.token, entry.terms.owner, callerOwner or NONE, NONE)
end

-- One live holder is enough to keep a lock from the next waiter, so the search ends at the first.
-- Any permit of a semaphore may be the one to run out; `due` says when it is worth looking at them all.
local function expireHolders(lock)
  local semaphore = isSemaphore(lock.kind)
  if semaphore and now < lock.due then return end
  local id, due = lock.first, nil
  while id ~= lock.firstWaiter do
    if budget <= 0 then return end
    local entry = read(lock, id)
    if entry.deadline <= now and deadlineOf(entry, isHurried) <= now then
      expire(lock, entry)
    elseif semaphore then
      due = math.min(due or entry.deadline, entry.deadline)
    else
      return
    end
    id = entry.next
  end
  if due then
    lock.due, lock.touched[lock.first] = due, true
    budget = budget - lock.holders / 8
  end
end

-- The ms until the first of those in a waiter's way runs out.
local function dueIn(lock)
  if isSemaphore(lock.kind) then return math.max(lock.due - now, 20) end
  return math.max(deadlineOf(read(lock, lock.first)) - now, 0)
end

local function tellNext(lock)
  local heldMs = lock.heldMs and ' ' .. digits(lock.heldMs) or ''
  notify(read(lock, lock.firstWaiter), 'next ' .. digits(dueIn(lock)) .. heldMs, true)
end

-- Starts or extends a hold.
local function holdUntil(lock, entry, deadline)
  local isShortened = deadline < entry.deadline
  if entry.state ~= 'held' then entry.state, entry.token, entry.since = 'held', mint(), nowText end
  if entry.notice then entry.notice.needless = true end
  edit(lock, entry.id).deadline = deadline
  lock.due = math.min(lock.due, deadline)
  if isShortened and lock.firstWaiter ~= NONE then tellNext(lock) end
end

-- Moves the first waiter among the holders, until `deadline`.
local function reserve(lock, entry, deadline)
  edit(lock, entry.id).state, entry.token, entry.deadline = 'ready', '0', deadline
  -- Version 0.1.0 takes nothing off `extra` when it ends a hold, so the sum starts afresh in an empty lock.
  lock.extra = (lock.holders > 0 and lock.extra or 0) + entry.terms.extra
  lock.firstWaiter, lock.waiters, lock.holders = entry.next, lock.waiters - 1, lock.holders + 1
  lock.kind, lock.due = entry.terms.kind, math.min(lock.due, deadline)
end

local function admit(lock, entry, deadline)
  if hasClaim(entry) then
    reserve(lock, entry, entry.deadline)
    holdUntil(lock, entry, entry.deadline)
    return notify(entry, 'granted ' .. entry.token .. ' ' .. digits(entry.deadline))
  end
  -- An offer ends with its waiter's own sign of life, so waiters that died together are gone together.
  local presence = presenceOf(coordinatorOf(entry))
  local offerMs = presence and match(presence.pace, '%d+') or math.max(entry.terms.ttlMs + 0, POLL_MS + 100)
  reserve(lock, entry, math.max(math.min(deadline, now + offerMs), entry.token == SLOW and entry.deadline or 0))
  notify(entry, 'ready')
end

-- Clears away what has expired, and lets in the waiters at the front that fit.
local function advance(lock)
  expireHolders(lock)
  local admitted
  while lock.firstWaiter ~= NONE do
    local entry = read(lock, lock.firstWaiter)
    if budget <= 0 then return notify(entry, 'ready') end
    local deadline = deadlineOf(entry, isHurried and lock.holders == 0)
    if deadline <= now then
      expire(lock, entry)
    elseif hasRoom(lock, entry.terms) then
      if entry.id ~= callerId then budget = budget - 1 end
      admit(lock, entry, deadline)
      admitted = entry
    else
      -- A coordinator hands the lock on among its own waiters without being told.
      if admitted and coordinatorOf(admitted) ~= coordinatorOf(entry) then tellNext(lock) end
      return
    end
  end
end

-- The entry with this id, unless it is a hold that has run out. Nothing revives one of those.
local function liveEntry(lock, id)
  local entry = read(lock, id)
  if entry and entry.state == 'held' and entry.deadline <= now then
    expire(lock, entry)
    return false
  end
  return entry
end
