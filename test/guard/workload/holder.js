// Adds to the set for ever, and prints each acknowledged item. It is careless on purpose: it never looks at
// its lease, so only the guard protects the set. Arguments: a name, the coordinator's Redis, then the APIs.
import { randomInt } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { createCoordinator } from '../../../dist/coordinator/index.js'
import { freezeIfAsked } from './freeze.js'

const [name, redis, ...apis] = process.argv.slice(2)
const locks = createCoordinator({ redis, ttlMs: 300, renew: false })
let serial = 0
let shunned = { api: undefined, until: 0 }

/** Picks an API as a load balancer would: any, except for a while one that did not answer. */
async function send(lease, init) {
  const healthy = apis.filter((api) => api !== shunned.api || performance.now() > shunned.until)
  const api = healthy[randomInt(healthy.length)]
  try {
    const response = await fetch(api, {
      headers: lease.headers(),
      signal: AbortSignal.timeout(700),
      ...init,
    })
    if (response.status === 503) console.log('refused')
    return { status: response.status, text: await response.text() }
  } catch {
    shunned = { api, until: performance.now() + 700 }
    return { status: 'unanswered' }
  }
}

async function add(lease) {
  const read = await send(lease)
  if (read.status !== 200) return sleep(20)
  const item = `${name}.${serial++}`
  const isLate = freezeIfAsked()
  const { status } = await send(lease, {
    method: 'PUT',
    body: JSON.stringify([...JSON.parse(read.text), item]),
  })
  if (status === 204) console.log(`added ${item}`)
  if (isLate) console.log(`late ${status}`)
}

for (;;) await locks.withLock('set', add).catch(() => sleep(20))
