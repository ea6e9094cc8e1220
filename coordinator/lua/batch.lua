-- The lock script. It runs a batch of operations on one partition, in order and as one step.
--
-- KEYS[1]  the partition: one hash that holds its counter, clock, locks and audit log
-- ARGV     the highest token the caller has seen, the caller's time in ms,
--          then n resources (as fields, "r:<name>"), n lease ids and n requests (see operations.lua)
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
  return perform, sweep
end

local perform, sweep
local heldUntil, heldSince = {}, {}

for i = 1, count do
  local field, id, request = ARGV[2 + i], ARGV[2 + count + i], ARGV[2 + 2 * count + i]
  local stored = fields[field]
  if not stored and heldUntil[request] == nil then
    local terms, ttlMs = match(request, '^acquire %d+ (%S+ (%d+) .*)')
    heldUntil[request] = terms and ' held ' .. digits(now + ttlMs) .. ' ' or false
    heldSince[request] = terms and ' ' .. nowText .. ' ' .. terms
  end

  -- Two shortcuts for a lease that has its resource to itself: write its entry, and delete it.
  if not stored and heldUntil[request] then
    local token = mint()
    put(field, id .. heldUntil[request] .. token .. heldSince[request])
    replies[i + 1] = token
  elseif request == 'release' and stored and find(stored, id .. ' ', 1, true) == 1 then
    put(field, false)
    replies[i + 1] = 'released'
  else
    if not perform then perform, sweep = loadOperations() end
    replies[i + 1] = perform(field, id, request)
  end
end

if now >= sweepAt then
  if not sweep then perform, sweep = loadOperations() end
  sweepAt = sweep()
end

saveState()
commit()
replies[1] = healed and 'healed' or '-'
return table.concat(replies, '\n')
