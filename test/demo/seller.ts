// A process that sells hats one at a time until there are none, and reports each sale.
import { setTimeout as sleep } from 'node:timers/promises'
import { createCoordinator } from '../../coordinator/index.ts'

const [redis, url] = process.argv.slice(2)
const locks = createCoordinator({ redis, fallback: 'local', ttlMs: 2000 })

async function sellOne(lease) {
  const { count } = await (await lease.fetch(url)).json()
  if (count === 0) return false
  await sleep(5) // Gives the other processes a chance to get in between.
  const body = JSON.stringify({ count: count - 1, reservations: [] })
  const { ok } = await lease.fetch(url, {
    method: 'PUT',
    headers: { 'Content-Type': 'application/json' },
    body,
  })
  if (ok) console.log(lease.degraded ? 'sold locally' : 'sold on Redis')
  return true
}

for (;;) {
  const inStock = await locks.withLock('stock:hat', sellOne).catch((error) => {
    if (!/STALE_TOKEN|LEASE_LOST|LOCK_TIMEOUT/.test(error.code)) throw error
    return true
  })
  if (!inStock) break
  await sleep(Math.random() * 20)
}
await locks.close()
