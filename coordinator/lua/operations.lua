-- The operations on a lease. A request is a verb and its words; each verb is idempotent by lease id,
-- because a caller that got no reply asks again. <terms> is an entry from <kind> on (see entry.lua).
local WAITER_MS = 2000
local POLL_MS = 600
local verbs = {}

local function describeHolder(lock)
  local holder = read(lock, lock.first)
  return holder.token .. ' ' .. holder.owner
end

local function withVia(entry, via)
  return table.concat({ entry.kind, entry.ttlMs, entry.maxHoldMs, via, entry.owner }, ' ')
end

-- acquire <max waiters> <terms>: joins the queue, stays in it, or claims the lock.
--   <token>                        granted
--   queued <ms> <token> <owner>    ask again after <ms>, or on a notice; names a holder
--   full <token> <owner>           no room in the queue; names a holder
--   mismatch <kind>                the resource is in use as another kind of lock
--   again                          this call's budget is spent
function verbs.acquire(lock, id, words)
  local maxWaiters, terms = match(words, '^(%d+) (.*)')
  local asked = setTerms({ id = id, state = 'waiting', deadline = now + WAITER_MS, token = '0', since = nowText }, terms)
  callerOwner = asked.owner

  local entry = liveEntry(lock, id)
  if entry and entry.kind ~= asked.kind then return 'mismatch ' .. entry.kind end
  if entry and entry.state ~= 'held' then setTerms(edit(lock, id), terms).deadline = asked.deadline end
  -- A lease granted to two requests belongs to neither: one that hangs up must not release it.
  if entry and entry.via ~= asked.via then terms = withVia(asked, '*') end
  advance(lock)

  if not entry then
    if budget <= 0 then return 'again' end
    if lock.holders > 0 and lock.kind ~= asked.kind and (isSemaphore(lock.kind) or isSemaphore(asked.kind)) then
      return 'mismatch ' .. lock.kind
    end
    local mustWait = lock.waiters > 0 or not hasRoom(lock, asked.kind)
    if mustWait and lock.waiters >= maxWaiters + 0 then return 'full ' .. describeHolder(lock) end
    entry = asked
    enqueue(lock, entry)
    advance(lock)
  end

  if entry.state ~= 'waiting' then
    holdUntil(lock, setTerms(entry, terms), now + asked.ttlMs)
    return entry.token
  end
  if budget <= 0 then return 'again' end
  -- The first in line comes back when the hold in its way runs out.
  local due = isSemaphore(lock.kind) and lock.due or read(lock, lock.first).deadline
  local pollMs = lock.firstWaiter == id and math.min(POLL_MS, due - now) or POLL_MS
  return 'queued ' .. digits(pollMs) .. ' ' .. describeHolder(lock)
end

-- renew [limited]: <ttl ms>, or "gone". With "limited", for a holder that keeps no hold limit of its own,
-- "hold-limit" once the lease has reached it.
function verbs.renew(lock, id, words)
  local entry = liveEntry(lock, id)
  if not entry or entry.state ~= 'held' then
    advance(lock)
    return 'gone'
  end
  if words == 'limited' and entry.maxHoldMs ~= '0' and now - entry.since >= entry.maxHoldMs + 0 then
    if entry.via ~= '!' then audit('hold-limit', lock.name, entry.token, entry.owner, NONE, NONE) end
    setTerms(edit(lock, id), withVia(entry, '!'))
    return 'hold-limit'
  end
  holdUntil(lock, entry, now + entry.ttlMs)
  return entry.ttlMs
end

-- release [via]: ends a hold or a wait; with an address as <via>, only one made through that address.
-- "released", or "gone".
function verbs.release(lock, id, via)
  local entry = liveEntry(lock, id)
  local own = entry and (via == '' or via == NONE or via == entry.via)
  if own then remove(lock, entry) end
  advance(lock)
  return own and 'released' or 'gone'
end

-- resume <old lease id> <terms>: swaps a hold for one with a new id and token, and the same deadline.
-- "<token> <ms left>", or "gone".
function verbs.resume(lock, id, words)
  local oldId, terms = match(words, '^([^ ]+) (.*)')
  local entry, old = liveEntry(lock, id), liveEntry(lock, oldId)
  if not entry then
    entry = setTerms({ id = id }, terms)
    if not old or old.state ~= 'held' or old.kind ~= entry.kind then return 'gone' end
    unlink(lock, old)
    insert(lock, entry, old.previous, old.next)
    holdUntil(lock, entry, old.deadline)
  end
  return entry.token .. ' ' .. digits(entry.deadline - now)
end

local function perform(field, text, id, request)
  local verb, words = match(request, '^([^ ]+) ?(.*)')
  callerId, callerOwner = id, nil
  local lock = open(field, text)
  local reply = verbs[verb](lock, id, words)
  save(lock)
  return reply
end
