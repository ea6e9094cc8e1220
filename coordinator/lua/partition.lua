-- The partition's hash. Changes are collected and written last, because a script's error undoes nothing.
local find, match, sub, format, unpack = string.find, string.match, string.sub, string.format, unpack or table.unpack
local key, count = KEYS[1], tonumber(ARGV[3]) or 0
local batch = { struct.unpack(string.rep('s', 3 * count), ARGV[4] or '') }
local loaded = redis.call('HMGET', key, 'state', unpack(batch, 1, count))

local changes = {} -- field -> text, or false to delete it
local notices = {} -- channel, message, channel, message, …
local replies = { '-' }

-- Lua's own conversion keeps 14 digits, and a token has 16. Two halves are exact, and faster than "%.0f".
local function digits(number)
  local low = number % 1e8
  return number < 1e8 and format('%d', low) or format('%d%08d', (number - low) / 1e8, low)
end

-- Returns the script's reply.
local function commit()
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
  -- A notice only saves time: whoever misses one finds out by its next renewal.
  for i = 1, #notices, 2 do redis.pcall('SPUBLISH', notices[i], notices[i + 1]) end
  return table.concat(replies, '\n')
end
