-- The partition's hash. Changes are collected and written last, because a script's error undoes nothing.
local find, match, format, unpack = string.find, string.match, string.format, unpack or table.unpack
local key = KEYS[1]
local count = math.floor((#ARGV - 2) / 3)

local fields = {} -- field -> text, or false if absent
local changed = {}
local notices = {} -- channel, message, channel, message, …
local replies = {}

local loaded = redis.call('HMGET', key, 'state', unpack(ARGV, 3, 2 + count))
for i = 1, count do fields[ARGV[2 + i]] = loaded[i + 1] end

-- Lua's own conversion keeps 14 digits, and a token has 16.
local function digits(number)
  return format('%.0f', number)
end

local function put(field, text)
  fields[field] = text
  changed[field] = true
end

local function commit()
  local writes, deletes, w, d = {}, {}, 0, 0
  for field in pairs(changed) do
    local text = fields[field]
    if text then
      writes[w + 1], writes[w + 2], w = field, text, w + 2
    else
      deletes[d + 1], d = field, d + 1
    end
  end
  redis.call('HSET', key, unpack(writes))
  if d > 0 then redis.call('HDEL', key, unpack(deletes)) end
  -- A notice only saves time: whoever misses one finds out by its next renewal.
  for i = 1, #notices, 2 do redis.pcall('SPUBLISH', notices[i], notices[i + 1]) end
end
