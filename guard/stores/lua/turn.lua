-- The start of every script of the Redis store.
--   KEYS[1]  a hash: "format", "issuer", "floor", and per resource "mark:<name>" and "turn:<name>"
--   ARGV     the turn's id, the number of resources, their names, then the script's own arguments
-- A turn reads "<id> <deadline in ms> <last step run>".
local store, id = KEYS[1], ARGV[1]
local resources = { unpack(ARGV, 3, 2 + ARGV[2]) }
local first = 3 + #resources

local function turn_of(resource)
  local turn = redis.call('HGET', store, 'turn:' .. resource) or ''
  local owner, deadline, step = string.match(turn, '(%S+) (%d+) (%d+)')
  return owner, tonumber(deadline) or 0, tonumber(step)
end

local function set_turn(resource, deadline, step)
  redis.call('HSET', store, 'turn:' .. resource, string.format('%s %.0f %d', id, deadline, step))
end

local function has_turn()
  for _, resource in ipairs(resources) do
    if turn_of(resource) ~= id then return false end
  end
  return true
end
