-- Runs commands if this turn still stands. While it does, nobody else can have changed its marks.
--   KEYS[2..]  the commands' keys, so that a Cluster checks their slot
--   arguments  the step's number, then for each command its length and its words
--   reply      the commands' replies, or "superseded", or "repeated"
--#include turn.lua
if not has_turn() then return 'superseded' end

-- ioredis sends a command again when its reply was lost, and an INCR must not run twice.
if resources[1] then
  local step = tonumber(ARGV[first])
  local _, deadline, last_step = turn_of(resources[1])
  if step <= last_step then return 'repeated' end
  set_turn(resources[1], deadline, step)
end

local replies, at = {}, first + 1
while at <= #ARGV do
  local last = at + ARGV[at]
  replies[#replies + 1] = redis.call(unpack(ARGV, at + 1, last))
  at = last + 1
end
return replies
