-- The lock script. It runs a batch of operations on one partition, in order and as one step.
--
-- KEYS[1]  the partition: one hash that holds its counter, clock, locks and audit log
-- ARGV     the highest token the caller has seen, the caller's time in ms, n, and the operations: n resources
--          (as fields, "r:<name>"), n lease ids and n requests (see operations.lua), each ended by a zero byte.
--          An empty request repeats the one before. One argument costs both sides far less than a hundred.
-- Reply    lines: "healed" or "-", then one reply per operation, then the audit entries they made
--
-- Names and owners arrive percent-encoded, so every value here is plain words.
--#include partition.lua
--#include state.lua

-- Built on demand, because an uncontended lock needs none of it.
local function loadOperations()
  --#include entry.lua
  --#include audit.lua
  --#include queue.lua
  --#include operations.lua
  --#include inspection.lua
  --#include wait-board.lua
  return perform, sweep, saveAll
end

local perform, sweep, saveAll
local request, beforeToken, afterToken

for i = 1, count do
  local field, id = batch[i], batch[count + i]
  if batch[2 * count + i] ~= '' then
    request = batch[2 * count + i]
    local terms, ttlMs = match(request, '^acquire %d+ ([^ ]+ (%d+) .*)')
    beforeToken = terms and ' held ' .. digits(now + ttlMs) .. ' '
    afterToken = terms and ' ' .. nowText .. ' ' .. terms
  end
  local stored = changes[field]
  if stored == nil then stored = loaded[i + 1] end

  -- Two shortcuts for a lease that has its resource to itself: write its entry, and delete it.
  if not stored and beforeToken then
    local token = mint()
    changes[field], replies[i + 1] = id .. beforeToken .. token .. afterToken, token
  elseif stored and request == 'release' and sub(stored, 1, #id + 1) == id .. ' ' then
    changes[field], replies[i + 1] = false, 'released'
  else
    if not perform then perform, sweep, saveAll = loadOperations() end
    replies[i + 1] = perform(field, stored, id, request)
  end
end

if now >= sweepAt then
  if not sweep then perform, sweep, saveAll = loadOperations() end
  sweepAt = sweep()
end

if saveAll then saveAll() end
-- Every call writes the state, even one that changes nothing else, so a WAIT behind it has a write to cover.
commit(encodeState())
if healed then replies[1] = 'healed' end
return table.concat(replies, '\n')
