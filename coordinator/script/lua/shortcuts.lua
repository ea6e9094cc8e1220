-- The two shortcuts: acquiring a free resource, and releasing a live lease that has its resource to itself. Such a
-- lease is the whole of its field (see entry.lua). Each does what operations.lua would, and a property test holds
-- them to that. Any other operation is left to the queue, with all that follow it on the same resource.
--
-- Borrows  batch, changes, count, loaded, replies (batch.lua); digits, mint, now, nowText (state.lua)
-- Gives    rest: the positions of the operations that are left, or nil
local rest, deferred
local request, beforeToken, afterToken

for i = 1, count do
  if batch[2 * count + i] ~= '' then
    request = batch[2 * count + i]
    local terms, ttlMs = match(request, '^acquire %d+ ([^ ]+ (%d+) .*)')
    beforeToken = terms and ' held ' .. digits(now + ttlMs) .. ' '
    afterToken = terms and ' ' .. nowText .. ' ' .. terms
  end

  local field, id = batch[i], batch[count + i]
  if not (deferred and deferred[field]) then
    local stored = changes[field]
    if stored == nil then stored = loaded[i + 1] end

    if beforeToken and not stored then
      local token = mint()
      changes[field], replies[i + 1] = id .. beforeToken .. token .. afterToken, token
    elseif (request == 'release' or request == 'release -') and stored and find(stored, id, 1, true) == 1 then
      local deadline = match(stored, '^ held (%d+)', #id + 1)
      if deadline and deadline + 0 > now then
        local lasted = request ~= 'release' and digits(now - match(stored, ' held %d+ %d+ (%d+)'))
        changes[field], replies[i + 1] = false, lasted and 'released ' .. lasted or 'released'
      end
    end
  end

  if not replies[i + 1] then
    if not rest then rest, deferred = {}, {} end
    rest[#rest + 1], deferred[field], batch[2 * count + i] = i, true, request
  end
end
