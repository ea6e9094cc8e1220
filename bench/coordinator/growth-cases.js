import { setTimeout as sleep } from 'node:timers/promises'
import { createCoordinator } from 'fencepost'
import { Redis } from 'ioredis'

const times = (count, make) => Array.from({ length: count }, (_, i) => make(i))

function heap() {
  globalThis.gc()
  return process.memoryUsage().heapUsed
}

/** Redis's script calls, and its share of one core, during `ms`. */
async function watch(url, ms) {
  const redis = new Redis(url)
  const read = async () => {
    const info = await redis.info('everything')
    const number = (name) => Number(new RegExp(`${name}[:=]([\\d.]+)`).exec(info)[1])
    return [number('cmdstat_evalsha:calls'), number('used_cpu_sys') + number('used_cpu_user')]
  }
  const [calls, cpu] = await read()
  await sleep(ms)
  const [callsAfter, cpuAfter] = await read()
  return { calls: callsAfter - calls, core: ((cpuAfter - cpu) * 1000) / ms }
}

async function queueUp(locks, count, make) {
  const waits = times(count, make)
  while ((await locks.inspect('r')).waiterCount < count) await sleep(10)
  return waits
}

export async function held(url, count) {
  const { Registry } = await import('prom-client')
  const registry = new Registry()
  const locks = createCoordinator({ redis: url, ttlMs: 9000, registry })
  const renewals = async () =>
    (await registry.getSingleMetric('fencepost_renewals_total').get()).values[0].value
  await locks.withLock('warm', () => {})
  const leases = new Array(count)
  const before = heap()
  let next = 0
  await Promise.all(
    times(512, async () => {
      for (let i = next++; i < count; i = next++) leases[i] = await locks.acquire(`order:${i}`)
    }),
  )
  const bytes = (heap() - before) / count
  const { calls, core } = await watch(url, 10_000)
  const renewed = await renewals()
  const startedAt = performance.now()
  const listed = (await locks.list({ limit: 1_000_000 })).locks.length
  const listMs = performance.now() - startedAt
  const kept = (await Promise.all(leases.map((lease) => lease.release()))).filter(Boolean).length
  return {
    bytes,
    perCall: renewed / calls,
    microseconds: (core * 1e7) / renewed,
    lost: count - kept,
    listed,
    listMs,
  }
}

export async function waiters(url, count) {
  const locks = createCoordinator({ redis: url, waitMs: Infinity })
  const round = async (watchMs) => {
    const holder = await locks.acquire('r')
    const waits = await queueUp(locks, count, () => locks.withLock('r', () => {}))
    const { core } = await watch(url, watchMs)
    const startedAt = performance.now()
    await Promise.all([holder.release(), ...waits])
    return { core, handOffMs: (performance.now() - startedAt) / count }
  }
  await round(1)
  return round(3000)
}

export async function readers(url, count) {
  const locks = createCoordinator({ redis: url, waitMs: Infinity })
  const writer = await locks.acquire('r')
  const waits = await queueUp(locks, count, () => locks.acquire('r', { mode: 'shared', ttlMs: 3000 }))
  await writer.release()
  for (const lease of await Promise.all(waits)) lease.handoff()
  await locks.withLock('r', () => locks.auditLog({ limit: 1000 }))
  return {}
}

export async function permits(url, count) {
  const locks = createCoordinator({ redis: url, permits: count, ttlMs: 3000, waitMs: Infinity })
  const leases = await Promise.all(times(count, () => locks.acquire('r')))
  const waits = await queueUp(locks, count, () => locks.withLock('r', () => {}))
  await sleep(3000)
  await Promise.all([...leases.map((lease) => lease.release()), ...waits])
  return {}
}

/** Leaves its waiters in the queue, for `afterCrash`. */
export async function crash(url, count) {
  const locks = createCoordinator({ redis: url, ttlMs: 1000 })
  await locks.acquire('r')
  await queueUp(locks, count, () => locks.acquire('r'))
  return {}
}

export async function afterCrash(url) {
  const startedAt = performance.now()
  await createCoordinator({ redis: url }).withLock('r', () => {})
  return { ms: performance.now() - startedAt }
}

export async function cycle(url, length) {
  const all = times(4, () => createCoordinator({ redis: url, waitMs: 60_000 }))
  let [holding, closedAt, foundAt] = [0, 0, 0]
  const call = (i) =>
    all[i % 4].withLock(`r${i}`, async () => {
      if (++holding === length) closedAt = performance.now()
      while (holding < length) await sleep(1)
      await all[i % 4].withLock(`r${(i + 1) % length}`, () => {}).catch(() => (foundAt ||= performance.now()))
    })
  await Promise.all(times(length, call))
  return { ms: foundAt - closedAt }
}
