-- The partition's hash. Changes are collected and written last, because a script's error undoes nothing.
local byte, find, format, match, sub = string.byte, string.find, string.format, string.match, string.sub
local unpack = unpack or table.unpack
local SPACE = 32
local key = KEYS[1]
local seen, callerMs, count, position = struct.unpack('sss', ARGV[1])
count = tonumber(count)
local batch = { struct.unpack(string.rep('s', 3 * count), ARGV[1], position) }
local loaded = redis.call('HMGET', key, 'state', unpack(batch, 1, count))

local changes = {} -- field -> text, or false to delete it
local notices = {}
local replies = { '-' }

-- Lua's own conversion keeps 14 digits, and a token has 16. Two halves are exact, and faster than "%.0f".
-- For whole numbers from 0 up.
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
  for _, notice in ipairs(notices) do
    if not notice.needless then redis.pcall('SPUBLISH', notice.channel, notice.message) end
  end
  return table.concat(replies, '\n')
end
