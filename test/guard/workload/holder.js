// Adds to the set for ever, and prints each acknowledged item. It is careless on purpose: it never looks at
// its lease, so only the guard protects the set. Arguments: the coordinator's Redis, then the APIs.
import { randomInt, randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { createCoordinator } from '../../../dist/coordinator/index.js'

const [redis, ...apis] = process.argv.slice(2)
const locks = createCoordinator({ redis, ttlMs: 300, renew: false })

async function add(lease) {
  async function send(init) {
    const response = await fetch(apis[randomInt(apis.length)], { headers: lease.headers(), ...init })
    const text = await response.text()
    if (response.status === 409) console.log('stale')
    if (!response.ok) throw new Error(text)
    return text
  }
  const item = randomUUID()
  const items = JSON.parse(await send())
  await sleep(Math.random() < 0.1 ? 400 : 0)
  await send({ method: 'PUT', body: JSON.stringify([...items, item]) })
  console.log(item)
}

for (;;) await locks.withLock('set', add).catch(() => sleep(20))
