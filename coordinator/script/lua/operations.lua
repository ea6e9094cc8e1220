-- The operations on a lease. A request is a verb and its words; each verb is idempotent by lease id,
-- because a caller that got no reply asks again. <terms> is an entry from <kind> on (see entry.lua).
--
-- Borrows  digits, now, nowText (state.lua); CLAIMED, KEPT, NONE, SLOW, edit, insert, newEntry, open, read, termsOf,
--          unlink (entry.lua); audit (audit.lua); POLL_MS, WAITER_MS, showPresence (presence.lua); advance, budget,
--          callerId, callerOwner, cutOff, dropClaim, dueIn, enqueue, hasClaim, hasRoom, holdUntil, isHurried,
--          isSemaphore, liveEntry, mayClaim, placeOf, remove, reserve (queue.lua)
-- Gives    perform, verbs
local verbs = {}

local function describeHolder(lock)
  local holder = read(lock, lock.first)
  return holder.token .. ' ' .. holder.terms.owner
end

local function withVia(terms, via, maxHoldMs)
  return termsOf(table.concat({ terms.word, terms.ttlMs, maxHoldMs or terms.maxHoldMs, via, terms.owner }, ' '))
end

-- A waiter asks again when what is in its way is due, and at least every POLL_MS in case a waiter ahead has died.
-- One that has only an exclusive holder ahead will be told of any change, and may sleep for longer, unless it has
-- a claim to withdraw.
local function describeWait(lock, entry)
  local isFirst, isReserved = lock.firstWaiter == entry.id, read(lock, lock.first).state == 'ready'
  local maySleep = isFirst and lock.kind == 'exclusive' and not isReserved and not hasClaim(entry)
  local pollMs = (isFirst or isReserved) and math.min(dueIn(lock), maySleep and 30000 or POLL_MS) or POLL_MS
  local place = format('%d %s %s', lock.waiters, entry.previous, entry.since)
  local claim = hasClaim(entry) and digits(entry.deadline) or '0'
  return format('queued %s %d %s %s %s', describeHolder(lock), pollMs, place, claim, showPresence())
end

-- acquire <max waiters> <terms>: joins the queue, stays in it, or starts the hold. It withdraws a standing claim.
--   <token>                 granted
--   queued <holder> <ms> <waiters> <previous> <since> <claim> <epoch>
--                           ask again after <ms>, or on a notice. <previous> is the lease id just ahead, <claim> the
--                           deadline of its standing claim or 0, and <epoch> that of presence.lua
--   busy <holder>           it would have to wait, and <max waiters> is 0
--   full <holder>           no room in the queue
--   mismatch <kind>         the resource is in use as another kind of lock
--   again                   this call's budget is spent
-- <holder> is the token and owner of one who is in the way.
function verbs.acquire(lock, id, words, earlier)
  local limit, terms = match(words, '^(%d+) (.*)')
  local maxWaiters, asked = limit + 0, termsOf(terms)
  callerOwner, isHurried = asked.owner, maxWaiters == 0

  local entry = liveEntry(lock, id)
  if entry and entry.terms.word ~= asked.word then return 'mismatch ' .. entry.terms.word end
  if entry and entry.state ~= 'held' then
    cutOff(entry, asked.via)
    -- The heartbeat keeps a waiter's place, so one that only asks again writes nothing of its own.
    local isUnchanged = entry.state == 'waiting' and entry.token == '0' and entry.terms == asked
    if not isUnchanged then edit(lock, id).deadline, entry.token, entry.terms = now + WAITER_MS, '0', asked end
  elseif entry then
    -- A lease granted to two requests belongs to neither: one that hangs up must not release it.
    entry.terms = entry.terms.via == asked.via and asked or withVia(asked, '*')
  end
  advance(lock)

  if not entry then
    if budget <= 0 then return 'again' end
    if lock.holders > 0 and lock.kind ~= asked.kind and (isSemaphore(lock.kind) or isSemaphore(asked.kind)) then
      return 'mismatch ' .. lock.kind
    end
    local mustWait = lock.waiters > 0 or not hasRoom(lock, asked)
    if mustWait and not earlier and lock.waiters >= maxWaiters then
      return (maxWaiters == 0 and 'busy ' or 'full ') .. describeHolder(lock)
    end
    entry = newEntry(NONE, NONE, id, 'waiting', now + WAITER_MS, '0', earlier and earlier.since or nowText, asked.text)
    enqueue(lock, entry, earlier and placeOf(lock, earlier.since + 0, earlier.hint, earlier.otherHint) or lock.last)
    if lock.firstWaiter == id and hasRoom(lock, asked) then
      reserve(lock, entry, entry.deadline)
      advance(lock)
    end
  end

  if entry.state ~= 'waiting' then
    holdUntil(lock, entry, now + asked.ttlMs)
    return entry.token
  end
  if earlier and earlier.claims and mayClaim(lock, entry) then
    edit(lock, id).token, entry.deadline = CLAIMED, now + asked.ttlMs
  elseif earlier and earlier.slowMs then
    edit(lock, id).token, entry.deadline = SLOW, now + math.max(WAITER_MS, earlier.slowMs)
  end
  return budget <= 0 and 'again' or describeWait(lock, entry)
end

-- wait <claim> <slow ms> <since> <lease id> <lease id> acquire …: the same from a waiter that has been queued before.
-- If it has been dropped since, it gets its place back; the two ids were ahead of it. With "claim" it leaves a
-- standing claim if it may. Failing that, with <slow ms> an offer waits for it that long. Either may be "-".
function verbs.wait(lock, id, words)
  local claim, slowMs, since, hint, otherHint, request = match(words, '^(%S+) (%S+) (%d+) (%S+) (%S+) acquire (.*)')
  local earlier = { claims = claim ~= NONE, slowMs = tonumber(slowMs), since = since, hint = hint, otherHint = otherHint }
  return verbs.acquire(lock, id, request, earlier)
end

-- beat: keeps all the caller's waiters in their places. <epoch>
verbs.beat = showPresence

-- renew [limited]: <ttl ms>, or "gone". With "limited", for a holder that keeps no hold limit of its own,
-- "hold-limit" once the lease has reached it.
function verbs.renew(lock, id, words)
  local entry = liveEntry(lock, id)
  if entry and lock.firstWaiter == id and hasClaim(entry) then
    -- Only a holder renews, so the claim was granted, and a failover has lost that.
    reserve(lock, entry, entry.deadline)
  elseif not entry or entry.state ~= 'held' or entry.terms.via == KEPT then
    advance(lock)
    return 'gone'
  end
  if words == 'limited' and entry.terms.maxHoldMs ~= '0' and now - entry.since >= entry.terms.maxHoldMs + 0 then
    if entry.terms.via ~= '!' then audit('hold-limit', lock.name, entry.token, entry.terms.owner, NONE, NONE) end
    edit(lock, id).terms = withVia(entry.terms, '!')
    return 'hold-limit'
  end
  holdUntil(lock, entry, now + entry.terms.ttlMs)
  return entry.terms.ttlMs
end

-- release [via]: ends a hold or a wait; with an address as <via>, only one made through that address.
-- "released", or "gone". With "-" as <via>, the first is followed by the ms that the entry lasted. A release that
-- may have been sent before must have a <via>.
function verbs.release(lock, id, via)
  local entry = liveEntry(lock, id)
  local own = entry and (via == '' or via == NONE or via == entry.terms.via)
  if own then remove(lock, entry) end
  if own and via == NONE then cutOff(entry, via) end
  if own and entry.state == 'held' then
    lock.heldMs = now - entry.since
    if via == '' then dropClaim(lock, true) end
  end
  advance(lock)
  if not own then return 'gone' end
  return via == NONE and 'released ' .. digits(now - entry.since) or 'released'
end

-- keep <ms>: ends a lease, and leaves its hold in the others' way for <ms> more. It has no hold limit from then on,
-- because no work runs under it that could be stuck. "released", or "gone".
function verbs.keep(lock, id, ms)
  local entry = liveEntry(lock, id)
  if not entry or entry.state ~= 'held' then return verbs.release(lock, id, NONE) end
  dropClaim(lock)
  entry.terms = withVia(entry.terms, KEPT, '0')
  holdUntil(lock, entry, now + ms)
  return 'released'
end

-- resume <old lease id> <terms>: swaps a hold for one with a new id and token, and no later deadline.
-- "resumed <token> <ms left>", or "gone".
function verbs.resume(lock, id, words)
  local oldId, terms = match(words, '^([^ ]+) (.*)')
  local entry, old = liveEntry(lock, id), liveEntry(lock, oldId)
  if not entry then
    entry = newEntry(NONE, NONE, id, 'ready', old and old.deadline or now, '0', nowText, terms)
    if not old or old.state ~= 'held' or old.terms.word ~= entry.terms.word then return 'gone' end
    unlink(lock, old)
    insert(lock, entry, old.previous, old.next)
    holdUntil(lock, entry, math.min(old.deadline, now + entry.terms.ttlMs))
  end
  return 'resumed ' .. entry.token .. ' ' .. digits(entry.deadline - now)
end

-- handback <old lease id>: undoes a resume, so that the handle works again for one more TTL. "released", or "gone".
function verbs.handback(lock, id, oldId)
  local entry = liveEntry(lock, id)
  if not entry then return 'gone' end
  unlink(lock, entry)
  entry.id = oldId
  insert(lock, entry, entry.previous, entry.next)
  holdUntil(lock, entry, now + entry.terms.ttlMs)
  return 'released'
end

-- Built on demand, because acquiring and releasing need none of them.
local function loadRareVerbs()
  --#include wait-board.lua
  --#include inspection.lua
end

local function perform(field, text, id, request)
  local verb, words = match(request, '^([^ ]+) ?(.*)')
  if not verbs[verb] then loadRareVerbs() end
  callerId, callerOwner, isHurried = id, nil, false
  return verbs[verb](open(field, text), id, words)
end
