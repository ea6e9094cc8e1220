-- How a lock is stored. A lock is a list of entries, holders first and then waiters in arrival order:
--
--   <lease id> <state> <deadline> <token> <since> <kind> <ttl ms> <max hold ms> <via> <owner>
--
-- state  "waiting", "ready" (reserved for this waiter, which has yet to claim it) or "held"
-- token  "0" until it is held; "00" for a waiter with a standing claim, and "000" for a slow one (see queue.lua)
-- kind   "exclusive", "shared" or a number of permits. "5+2" is a hold on 1 + 2 of 5 permits; in a header, it says
--        that the holders have 2 permits beyond one each.
-- via    where notices go: "-" for the lease id itself, or the address of the request that acts for the lease.
--        They go nowhere with "*" (granted to two requests), "!" (its hold limit is audited) and "=" (only kept).
--
-- A lone holder's entry is the whole of "r:<name>". Otherwise that field is a header,
--   * <first> <first waiter> <last> <holders> <waiters> <kind held> <earliest deadline of a permit>
-- and each entry is "e:<name> <lease id>" = <previous> <next> <entry>, so any change costs the same
-- however long the queue is.
--
-- Borrows  changes, key (batch.lua); digits (state.lua)
-- Gives    CLAIMED, KEPT, NONE, SLOW, edit, encode, get, insert, isHeader, isLock, newEntry, open, put, read,
--          saveAll, termsOf, unlink
local NONE, KEPT, CLAIMED, SLOW = '-', '=', '00', '000'

local function get(field)
  if changes[field] ~= nil then return changes[field] end
  return redis.call('HGET', key, field)
end

local function put(field, text)
  changes[field] = text
end

local function splitKind(word)
  local kind, extra = match(word, '^([^+]+)%+?(%d*)')
  return kind, tonumber(extra) or 0
end

-- An entry's terms are its words from <kind> on. Most entries in a batch have the same.
local knownTerms = {}

local function termsOf(text)
  if not knownTerms[text] then
    local terms = { text = text }
    terms.word, terms.ttlMs, terms.maxHoldMs, terms.via, terms.owner = match(text, '^(%S+) (%S+) (%S+) (%S+) (%S+)$')
    terms.kind, terms.extra = splitKind(terms.word)
    knownTerms[text] = terms
  end
  return knownTerms[text]
end

local function newEntry(previous, following, id, state, deadline, token, since, terms)
  return {
    previous = previous, next = following,
    id = id, state = state, deadline = deadline + 0, token = token, since = since, terms = termsOf(terms),
  }
end

local ENTRY = '([^ ]+) ([^ ]+) ([^ ]+) ([^ ]+) ([^ ]+) (.*)'
local LINKED_ENTRY = '([^ ]+) ([^ ]+) ' .. ENTRY

local function encode(entry, deadline)
  deadline = digits(deadline or entry.deadline)
  return table.concat({ entry.id, entry.state, deadline, entry.token, entry.since, entry.terms.text }, ' ')
end

local function isLock(field)
  return sub(field, 1, 2) == 'r:'
end

local function isHeader(text)
  return sub(text, 1, 1) == '*'
end

-- `text` is what the field holds now.
local function decode(field, text)
  local lock = {
    field = field, name = sub(field, 3), entries = {}, touched = {}, wasListed = false,
    first = NONE, firstWaiter = NONE, last = NONE, holders = 0, waiters = 0, kind = NONE, extra = 0, due = 0,
  }
  if text and isHeader(text) then
    local holders, waiters, due
    lock.first, lock.firstWaiter, lock.last, holders, waiters, lock.kind, due =
      match(text, '^%* ([^ ]+) ([^ ]+) ([^ ]+) ([^ ]+) ([^ ]+) ([^ ]+) ([^ ]+)')
    lock.holders, lock.waiters, lock.due, lock.wasListed = holders + 0, waiters + 0, due + 0, true
    lock.kind, lock.extra = splitKind(lock.kind)
  elseif text then
    local entry = newEntry(NONE, NONE, match(text, ENTRY))
    lock.entries[entry.id] = entry
    lock.first, lock.last, lock.holders, lock.kind, lock.extra = entry.id, entry.id, 1, entry.terms.kind, entry.terms.extra
  end
  return lock
end

local function entryField(lock, id)
  return 'e:' .. lock.name .. ' ' .. id
end

-- The entry with this id, or false.
local function read(lock, id)
  if lock.entries[id] == nil then
    local text = lock.wasListed and id ~= NONE and get(entryField(lock, id))
    lock.entries[id] = text and newEntry(match(text, LINKED_ENTRY))
  end
  return lock.entries[id]
end

-- The same, marked to be saved.
local function edit(lock, id)
  lock.touched[id] = true
  return lock.entries[id] or read(lock, id)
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
  if lock.first ~= NONE and listed ~= lock.wasListed then lock.touched[lock.first] = true end

  for id in pairs(lock.touched) do
    local entry = listed and lock.entries[id]
    if entry or lock.wasListed then
      put(entryField(lock, id), entry and entry.previous .. ' ' .. entry.next .. ' ' .. encode(entry))
    end
  end
  if listed then
    local kind = lock.extra > 0 and format('%s+%d', lock.kind, lock.extra) or lock.kind
    local counts = format('%d %d %s %s', lock.holders, lock.waiters, kind, digits(lock.due))
    put(lock.field, table.concat({ '*', lock.first, lock.firstWaiter, lock.last, counts }, ' '))
  else
    put(lock.field, lone and encode(lone))
  end
end

-- A lock stays open for the rest of the batch, so a busy one is read and written once.
local opened = {}

local function open(field, text)
  if not opened[field] then
    if changes[field] ~= nil then text = changes[field] end
    opened[field] = decode(field, text)
  end
  return opened[field]
end

local function saveAll()
  for _, lock in pairs(opened) do save(lock) end
  opened = {}
end
