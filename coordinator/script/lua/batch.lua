-- The lock script. It runs a batch of operations on one partition, as one step.
--
-- KEYS[1]  the partition: one hash that holds its counter, clock, locks and audit log
-- ARGV[1]  words, each ended by a zero byte, because one argument costs both sides far less than a hundred:
--          the highest token the caller has seen, the caller's time in ms, "<coordinator id> <pace>" (see
--          presence.lua), n, and then n resources (as fields, "r:<name>"), n lease ids and n requests (see
--          operations.lua). An empty request repeats the one before.
-- Reply    lines: "healed" or "-", then one reply per operation, then the audit entries they made
--
-- Names and owners arrive percent-encoded, so every value here is plain words.
-- Redis builds a script's functions anew on every call, so each part is included only where it is needed.
-- A part's header lists what it borrows from the parts before it, and what it gives to those after it.
-- All borrow the string functions below. ../codec.ts is the other end of every format here.
local find, format, match, sub = string.find, string.format, string.match, string.sub
local unpack = unpack or table.unpack
local key = KEYS[1]
local seen, callerMs, caller, count, position = struct.unpack('ssss', ARGV[1])
count = count + 0
local batch = { struct.unpack(string.rep('s', 3 * count), ARGV[1], position) }
local loaded = redis.call('HMGET', key, 'state', unpack(batch, 1, count))

-- Changes are collected and written last, because a script's error undoes nothing.
local changes = {} -- field -> text, or false to delete it
local replies = { '-' }
local notices = {}

--#include state.lua
--#include shortcuts.lua

local needsQueue = rest or now >= sweepAt + 0
if needsQueue then
  --#include entry.lua
  --#include audit.lua
  --#include presence.lua
  --#include queue.lua
  --#include operations.lua

  for _, i in ipairs(rest or {}) do
    replies[i + 1] = perform(batch[i], loaded[i + 1], batch[count + i], batch[2 * count + i])
  end
  if now >= sweepAt + 0 then perform('-', false, '-', 'sweep') end
  saveAll()
end

-- A call that may have granted writes the state even if nothing else has changed, so that a WAIT has a write to cover.
if lastToken or needsQueue or count == 0 or replies[1] == 'healed' then
  changes.state = '1 ' .. (lastToken or digits(counter)) .. ' ' .. nowText .. ' ' .. offsetMs .. ' ' .. sweepAt
end

local writes, deletes, w, d = {}, {}, 0, 0
for field, text in pairs(changes) do
  if text then
    writes[w + 1], writes[w + 2], w = field, text, w + 2
  else
    deletes[d + 1], d = field, d + 1
  end
end
if w > 0 then redis.call('HSET', key, unpack(writes)) end
if d > 0 then redis.call('HDEL', key, unpack(deletes)) end

-- A coordinator that does not hear a notice gets a new epoch (see presence.lua), which its next heartbeat finds.
for _, notice in ipairs(notices) do
  local heard = notice.needless and 1 or redis.pcall('SPUBLISH', key .. ':' .. notice.coordinator, notice.message)
  if type(heard) ~= 'number' or heard == 0 then
    local field = 'c:' .. notice.coordinator
    local head, epoch = match(redis.call('HGET', key, field) or '', '(.* )(%d+)')
    if head then redis.call('HSET', key, field, head .. digits(epoch + 1)) end
  end
end
return table.concat(replies, '\n')
