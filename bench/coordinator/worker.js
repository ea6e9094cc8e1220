// One library in a process of its own. It warms up, waits for the word, and reports what it did in the time.
import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { libraries } from './libraries.js'

const job = JSON.parse(process.argv[2])
const withLock = await libraries[job.library](job)
const run = `${process.pid}:${Date.now()}`
let names = 0

async function drive(ms, caller) {
  const result = { cycles: 0, waits: [], endsAt: performance.now() + ms }
  await Promise.all(Array.from({ length: job.callers }, () => caller(result)))
  return result
}

async function onDistinctNames(result) {
  const work = async () => {}
  for (;;) {
    await withLock(`order:${run}:${names++}`, work)
    if (performance.now() >= result.endsAt) return
    result.cycles++
  }
}

/** A wait that outlasts the run still counts, or a starved caller would vanish from the figures. */
async function onHotName(result) {
  if (job.staggered) await sleep(Math.random() * 50)
  while (performance.now() < result.endsAt) {
    const askedAt = performance.now()
    await withLock('hot', () => {
      result.waits.push(performance.now() - askedAt)
      return sleep(1)
    })
    if (performance.now() < result.endsAt) result.cycles++
    if (job.thinkMs) await sleep(job.thinkMs)
  }
}

/** Contended within and between processes, so that each library's waiting code is warm too. */
async function warmUpHot(result) {
  while (performance.now() < result.endsAt) await withLock('warm', async () => {})
}

await drive(job.warmMs, job.hot ? warmUpHot : onDistinctNames)
process.send('ready')
await once(process, 'message')
const { cycles, waits } = await drive(job.ms, job.hot ? onHotName : onDistinctNames)
process.send({ cycles, waits }, () => process.exit())
