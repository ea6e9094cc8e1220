-- For wrk: writes to 10,000 resources in rotation, with tokens that rise from the first argument.
local token

function init(args) token = tonumber(args[1]) end

function request()
  token = token + 1
  local sku = token % 10000
  local fence = string.format('stock:%d;token=%.0f;lease=Vq3x9TkA1b2c.%d;mode=exclusive', sku, token, sku)
  return wrk.format('PUT', '/' .. sku, { ['Fencing-Token'] = fence })
end
