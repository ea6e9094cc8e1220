-- Gives up the turn on each resource where it still stands.
--   reply  1 if it stood on all of them, otherwise 0
--#include turn.lua
local stood = 1
for _, resource in ipairs(resources) do
  if turn_of(resource) == id then redis.call('HDEL', store, 'turn:' .. resource) else stood = 0 end
end
return stood
