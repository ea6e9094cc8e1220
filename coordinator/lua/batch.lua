-- The lock script. It runs a batch of operations on one partition, as one step.
--
-- KEYS[1]  the partition: one hash that holds its counter, clock, locks and audit log
-- ARGV[1]  words, each ended by a zero byte, because one argument costs both sides far less than a hundred:
--          the highest token the caller has seen, the caller's time in ms, n, and then n resources (as fields,
--          "r:<name>"), n lease ids and n requests (see operations.lua). An empty request repeats the one before.
-- Reply    lines: "healed" or "-", then one reply per operation, then the audit entries they made
--
-- Names and owners arrive percent-encoded, so every value here is plain words.
--#include partition.lua

-- A lease that has its resource to itself takes two shortcuts. This one deletes its entry, and needs no clock.
local released, isRelease = 0, false
for i = 1, count do
  local request, id, stored = batch[2 * count + i], batch[count + i], loaded[i + 1]
  if request ~= '' then isRelease = request == 'release' end
  if isRelease and stored and byte(stored, #id + 1) == SPACE and find(stored, id, 1, true) == 1 then
    changes[batch[i]], replies[i + 1], released = false, 'released', released + 1
  end
end
if released > 0 and released == count then return commit() end

--#include state.lua

-- Built on demand, because an uncontended lock needs none of it.
local function loadOperations()
  --#include entry.lua
  --#include audit.lua
  --#include queue.lua
  --#include operations.lua
  return perform, saveAll
end

local perform, saveAll
local request, beforeToken, afterToken

for i = 1, count do
  if batch[2 * count + i] ~= '' then
    request = batch[2 * count + i]
    local terms, ttlMs = match(request, '^acquire %d+ ([^ ]+ (%d+) .*)')
    beforeToken = terms and ' held ' .. digits(now + ttlMs) .. ' '
    afterToken = terms and ' ' .. nowText .. ' ' .. terms
  end
  if not replies[i + 1] then
    local field, id = batch[i], batch[count + i]
    local stored = changes[field]
    if stored == nil then stored = loaded[i + 1] end

    -- The other shortcut writes the entry of a lease that finds its resource free.
    if not stored and beforeToken then
      local token = mint()
      changes[field], replies[i + 1] = id .. beforeToken .. token .. afterToken, token
    else
      if not perform then perform, saveAll = loadOperations() end
      replies[i + 1] = perform(field, stored, id, request)
    end
  end
end

if now >= sweepAt + 0 then
  if not perform then perform, saveAll = loadOperations() end
  perform('-', false, '-', 'sweep')
end
if saveAll then saveAll() end

-- Every call that can grant writes the state, even if it changes nothing else, so a WAIT has a write to cover.
changes.state = '1 ' .. (lastToken or digits(counter)) .. ' ' .. nowText .. ' ' .. offsetMs .. ' ' .. sweepAt
return commit()
