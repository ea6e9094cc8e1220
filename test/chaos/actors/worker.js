// A worker runs one loop per resource: lock the resource, read a document, write it.
import { setTimeout as sleep } from 'node:timers/promises'
import { pause, serve } from './actor.js'
import { churn } from './churn.js'
import { LOCKS } from './locks.js'

const REQUEST_MS = 1000
const REPORT_EVERY_MS = 50
/** A new document now and then keeps a set from growing through a long round. */
const PAGE_MS = 15_000

/** From what was read, to the write. */
const WORKLOADS = {
  set: (members, id) => ({ action: 'replace', value: `${members} ${id}` }),
  // Stock stays at 0 or 1, so that any sale on a stale read may oversell.
  stock: (count) => ({ action: 'adjust', number: Number(count) > 0 ? -1 : 1 }),
  payment: (order) => ({ action: 'charge', number: Number(order), value: String(Number(order) + 1) }),
}

const trueTime = Date.now
const attempts = []
let serial = 0
let terms
let lock
let loops

const now = () => Number(process.hrtime.bigint()) / 1e6 - terms.startedAt

function report() {
  if (attempts.length > 0) process.send({ event: 'attempts', attempts: attempts.splice(0) })
}

function freeze() {
  report()
  process.send({ event: 'freezing' })
  process.kill(process.pid, 'SIGSTOP')
}

async function request(send, step, port = terms.apiPorts[serial % terms.apiPorts.length]) {
  const url = `http://127.0.0.1:${port}/${step.document}`
  const signal = AbortSignal.timeout(REQUEST_MS)
  const headers = { Attempt: step.attempt, 'Content-Type': 'application/json' }
  const write = step.action && { method: 'POST', body: JSON.stringify(step) }
  const response = await send(url, { headers, signal, ...write })
  const text = await response.text()
  if (response.ok) return { text, trap: response.headers.get('Trap') }
  throw Object.assign(new Error(text), { status: response.status, code: `HTTP_${response.status}` })
}

function outcomeOf({ code, status }, wrote) {
  const isRefusal = code === 'LEASE_LOST' || (status && status !== 500 && code !== 'OUTCOME_UNKNOWN')
  if (isRefusal) return 'refused'
  return wrote ? 'unknown' : 'failed'
}

async function update(resource, send) {
  const grantedAt = now()
  const id = `${terms.name}.${(++serial).toString(36)}`
  const document = `${resource}/${Math.floor(grantedAt / PAGE_MS)}`
  const attempt = { id, worker: terms.worker, resource, document, grantedAt }
  let wrote = false
  try {
    const { text, trap } = await request(send, { attempt: id, document })
    if (trap) report()
    const orders = trap ? await pause(trap, { attempt }) : {}
    if (orders.freeze === 'before the check') freeze()
    const change = WORKLOADS[resource.replace(/\d+$/, '')](text, id)
    wrote = true
    const writing = request(send, { attempt: id, document, ...change }, orders.port)
    // The lock has been checked by now, and no byte of the write has left.
    if (orders.freeze === 'after the check') freeze()
    await writing
    attempts.push({ ...attempt, endedAt: now(), outcome: 'acknowledged' })
  } catch (error) {
    const reason = typeof error.code === 'string' ? error.code : (error.cause?.code ?? error.name)
    attempts.push({ ...attempt, endedAt: now(), outcome: outcomeOf(error, wrote), reason })
  }
}

async function repeat(action) {
  while (!terms.over) {
    // A lock that was not to be had, or was lost, shows in the history as time without updates.
    await action().catch(() => sleep(10))
    await sleep(terms.restMs)
  }
}

setInterval(report, REPORT_EVERY_MS)
// redis-semaphore leaves a failed renewal unhandled. Only Fencepost is held to not crashing.
process.on('unhandledRejection', (error) => {
  if (terms.system === 'fencepost') throw error
})

serve({
  begin(given) {
    terms = given
    Date.now = trueTime
    lock = LOCKS[terms.system](terms)
    loops = terms.resources.map((name) => repeat(() => lock.hold(name, (send) => update(name, send))))
    if (terms.churn) loops.push(repeat(() => churn(lock.locks, terms)))
  },
  shiftClock(offsetMs) {
    Date.now = () => trueTime() + offsetMs
  },
  async end() {
    terms.over = true
    await Promise.all(loops)
    report()
    await lock.close()
  },
})
