#!/bin/sh
# Takes a lock with curl, writes to a guarded API with its fence, and releases it.
#
#   sh lock.sh http://127.0.0.1:7410 http://127.0.0.1:3000/stock/42
set -eu
service=$1
stock=$2

# The key goes through a pipe, because other users of the machine can see arguments.
post() {
  printf 'Authorization: Bearer %s\n' "${FENCEPOST_API_KEY:-}" |
    curl --silent --show-error --fail-with-body "$service/v1/$1" \
      --header @- --header 'Content-Type: application/json' --data "{$2}"
}

# Whoever knows the id can renew and release, so it is random. Asking again with it is safe.
id=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
lease="\"id\": \"$id\", \"resources\": \"stock:42\""

grant=$(post acquire "$lease, \"ttlMs\": 30000, \"waitMs\": 10000") || { echo "$grant" >&2; exit 75; }
trap 'post release "$lease"' EXIT
fence=$(printf %s "$grant" | sed 's/.*"fence":"\([^"]*\)".*/\1/')

# Longer work renews every third of the TTL, and stops if that is refused.
post renew "$lease"

curl --silent --show-error --fail-with-body --request PUT "$stock" \
  --header "Fencing-Token: $fence" --header 'Content-Type: application/json' --data '{"count": 10}'
