-- Takes the turn on all the resources or on none, reads their marks, and prunes a few idle ones.
--   KEYS[2]    a sorted set: each resource by the time of its last use
--   arguments  format, issuer, maxTurnMs, idleMs (0 never prunes)
--   reply      { format, issuer, floor, mark or nil, ... }, or nil if another has a turn
--#include turn.lua
local used, max_turn_ms, idle_ms = KEYS[2], tonumber(ARGV[first + 2]), tonumber(ARGV[first + 3])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- The floor rises in the step that forgets the mark. A mark in use, or ahead of the clock, stays.
local function prune(resource)
  local high = string.match(redis.call('HGET', store, 'mark:' .. resource) or '-1', '[^:]+')
  local _, deadline = turn_of(resource)
  if deadline > now or high / 1000 > now - idle_ms then return redis.call('ZADD', used, now, resource) end
  if tonumber(high) > tonumber(redis.call('HGET', store, 'floor') or -1) then
    redis.call('HSET', store, 'floor', high)
  end
  redis.call('HDEL', store, 'mark:' .. resource, 'turn:' .. resource)
  redis.call('ZREM', used, resource)
end

local reply = redis.call('HMGET', store, 'format', 'issuer')
if not reply[1] then
  reply = { ARGV[first], ARGV[first + 1] }
  redis.call('HSET', store, 'format', reply[1], 'issuer', reply[2])
end
if reply[1] ~= ARGV[first] or reply[2] ~= ARGV[first + 1] then return reply end

for _, resource in ipairs(resources) do
  local owner, deadline = turn_of(resource)
  if owner ~= id and deadline > now then return nil end
end
for i, resource in ipairs(resources) do
  set_turn(resource, now + max_turn_ms, 0)
  if idle_ms > 0 then redis.call('ZADD', used, now, resource) end
  reply[3 + i] = redis.call('HGET', store, 'mark:' .. resource)
end
if idle_ms > 0 then
  local idle = redis.call('ZRANGEBYSCORE', used, '-inf', now - idle_ms, 'LIMIT', 0, #resources + 8)
  for _, resource in ipairs(idle) do prune(resource) end
end
reply[3] = redis.call('HGET', store, 'floor') or '-1'
return reply
