import { createCoordinator } from '../../dist/coordinator/index.js'
import { CLI, medianOf, startServe, timeProgram } from './support.js'

const HELD = 100_000
const RUNS = 3

export async function listing(redis) {
  const locks = createCoordinator({ redis: redis.url, ttlMs: 600_000 })
  for (let from = 0; from < HELD; from += 1000) {
    const leases = await Promise.all(
      Array.from({ length: 1000 }, (_, i) => locks.acquire(`stock:${from + i}`)),
    )
    for (const lease of leases) lease.handoff()
  }
  await locks.close()

  const ls = (...flags) =>
    medianOf(RUNS, () => timeProgram(process.execPath, CLI, 'ls', '--redis', redis.url, ...flags))
  // A new service each time, so that no earlier scan is reused.
  const first = (load) =>
    medianOf(RUNS, async () => {
      const service = await startServe(redis)
      const startedAt = performance.now()
      const text = await load(async (path) => (await fetch(service.url + path)).text())
      const elapsedMs = performance.now() - startedAt
      await service.stop()
      if (!text.includes(HELD)) throw new Error(`Not all locks were counted: ${text.slice(0, 200)}`)
      return elapsedMs
    })
  const page = async (get) => {
    await get('/')
    return (await Promise.all([get('/v1/summary'), get('/v1/log?limit=20')]))[0]
  }

  console.log(`\nWith ${HELD} locks held, median of ${RUNS}`)
  console.table({
    'fencepost ls': { ms: await ls() },
    'fencepost ls --json (every lock)': { ms: await ls('--json') },
    'the status page and its data, first view': { ms: await first(page) },
    '/metrics, first scrape': { ms: await first((get) => get('/metrics')) },
  })
}
