-- How a lock is stored. A lock is a list of entries, holders first and then waiters in arrival order:
--
--   <lease id> <state> <deadline> <token> <since> <kind> <ttl ms> <max hold ms> <via> <owner>
--
-- state  "waiting", "ready" (reserved for this waiter, which has yet to claim it) or "held"
-- kind   "exclusive", "shared" or a number of permits
-- via    where notices go: "-" for the lease id itself, otherwise the address of whoever acts for the lease
--
-- A lone holder's entry is the whole of "r:<name>". Otherwise that field is a header,
--   * <first> <first waiter> <last> <holders> <waiters> <kind held> <earliest deadline of a permit>
-- and each entry is "e:<name> <lease id>" = <previous> <next> <entry>, so any change costs the same
-- however long the queue is.
local NONE = '-'

local function get(field)
  if changes[field] ~= nil then return changes[field] end
  return redis.call('HGET', key, field)
end

local function put(field, text)
  changes[field] = text
end

local function setTerms(entry, terms)
  entry.terms = terms
  entry.kind, entry.ttlMs, entry.maxHoldMs, entry.via, entry.owner = match(terms, '^([^ ]+) ([^ ]+) ([^ ]+) ([^ ]+) ([^ ]+)$')
  return entry
end

local function decode(text, previous, following)
  local id, state, deadline, token, since, terms = match(text, '^([^ ]+) ([^ ]+) ([^ ]+) ([^ ]+) ([^ ]+) (.*)')
  local entry = {
    id = id, state = state, deadline = deadline + 0, token = token, since = since,
    previous = previous, next = following,
  }
  return setTerms(entry, terms)
end

local function encode(entry)
  return entry.id .. ' ' .. entry.state .. ' ' .. digits(entry.deadline) .. ' ' .. entry.token .. ' '
    .. entry.since .. ' ' .. entry.terms
end

local function isHeader(text)
  return string.byte(text) == 42
end

-- `text` is what the field holds now.
local function open(field, text)
  local lock = {
    field = field, name = sub(field, 3), entries = {}, touched = {},
    first = NONE, firstWaiter = NONE, last = NONE, holders = 0, waiters = 0, kind = NONE, due = 0,
  }
  if text and isHeader(text) then
    local holders, waiters, due
    lock.first, lock.firstWaiter, lock.last, holders, waiters, lock.kind, due =
      match(text, '^%* ([^ ]+) ([^ ]+) ([^ ]+) ([^ ]+) ([^ ]+) ([^ ]+) ([^ ]+)')
    lock.holders, lock.waiters, lock.due, lock.listed = holders + 0, waiters + 0, due + 0, true
  elseif text then
    local entry = decode(text, NONE, NONE)
    lock.entries[entry.id] = entry
    lock.first, lock.last, lock.holders, lock.kind = entry.id, entry.id, 1, entry.kind
  end
  return lock
end

local function entryField(lock, id)
  return 'e:' .. lock.name .. ' ' .. id
end

-- The entry with this id, or false.
local function read(lock, id)
  if lock.entries[id] == nil then
    local text = lock.listed and id ~= NONE and get(entryField(lock, id))
    if text then
      local previous, following, rest = match(text, '^([^ ]+) ([^ ]+) (.*)')
      text = decode(rest, previous, following)
    end
    lock.entries[id] = text or false
  end
  return lock.entries[id]
end

-- The same, marked to be saved.
local function edit(lock, id)
  lock.touched[id] = true
  return read(lock, id)
end

local function join(lock, previous, following)
  if previous == NONE then lock.first = following else edit(lock, previous).next = following end
  if following == NONE then lock.last = previous else edit(lock, following).previous = previous end
end

local function insert(lock, entry, previous, following)
  lock.entries[entry.id] = entry
  join(lock, previous, entry.id)
  join(lock, entry.id, following)
end

local function unlink(lock, entry)
  join(lock, entry.previous, entry.next)
  lock.entries[entry.id], lock.touched[entry.id] = false, true
end

local function save(lock)
  if next(lock.touched) == nil then return end
  local lone = lock.holders == 1 and lock.waiters == 0 and read(lock, lock.first)
  local listed = not lone and lock.first ~= NONE
  if lock.first ~= NONE and listed ~= (lock.listed or false) then lock.touched[lock.first] = true end

  for id in pairs(lock.touched) do
    local entry = listed and lock.entries[id]
    if entry or lock.listed then
      put(entryField(lock, id), entry and entry.previous .. ' ' .. entry.next .. ' ' .. encode(entry))
    end
  end
  put(lock.field, lone and encode(lone) or listed and format('* %s %s %s %d %d %s %s',
    lock.first, lock.firstWaiter, lock.last, lock.holders, lock.waiters, lock.kind, digits(lock.due)))
end
