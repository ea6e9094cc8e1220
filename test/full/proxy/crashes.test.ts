import { setTimeout as sleep } from 'node:timers/promises'
import { expect, onTestFinished, test } from 'vitest'
import { createCoordinator } from '../../../coordinator/index.ts'
import { proxyForTest, startApi } from '../../proxy/support.ts'
import { startPostgres } from '../../support/postgres.ts'
import { until } from '../../support/processes.ts'
import { startRedis } from '../../support/redis.ts'

const STORES = { 'a folder': undefined, PostgreSQL: startPostgres, Redis: startRedis }
const SETS = ['a', 'b', 'c']
const KILLS = 6

test.each(Object.keys(STORES))(
  'sets lose nothing while holders stall and proxies on %s are killed',
  async (kind) => {
    const [api, redis, store] = await Promise.all([startApi(), startRedis(), STORES[kind]?.()])
    const locks = createCoordinator({ redis: redis.url, ttlMs: 300, renew: false })
    onTestFinished(async () => {
      await locks.close()
      await Promise.all([api.stop(), redis.stop(), store?.stop()])
    })
    const args = ['--max-turn', '2s', ...(store ? ['--store', store.url] : [])]
    const proxies = await Promise.all(Array.from({ length: store ? 2 : 1 }, () => proxyForTest(api, args)))
    const acknowledged = []
    let [attempts, stale, isRunning] = [0, 0, true]

    // The holder never looks at its lease, so only the proxy stands between it and a lost update.
    async function add(sku, member) {
      const lease = await locks.acquire(`stock:${sku}`)
      const through = (step) => proxies[(member + step) % proxies.length]
      try {
        const read = await through(0).get(sku, lease.headers())
        if (read.status !== 200) return
        if (member % 23 === 0) await sleep(400)
        const members = [...(JSON.parse(read.body).value ?? []), member]
        // A slow write is still running upstream when its proxy is back.
        const slow = member % 11 === 0 && { 'X-Hold': member }
        if (slow)
          sleep(700)
            .then(() => api.release(member))
            .catch(() => {})
        const { status, code } = await through(1).put(sku, members, { ...lease.headers(), ...slow })
        if (status === 200) acknowledged.push([sku, member])
        if (code === 'STALE_TOKEN') stale++
      } finally {
        await lease.release()
      }
    }
    const workers = [...SETS, ...SETS].map(async (sku) => {
      while (isRunning) await add(sku, ++attempts).catch(() => sleep(20))
    })

    for (let kill = 0; kill < KILLS; kill++) {
      const goal = acknowledged.length + 30
      await until('progress', () => acknowledged.length >= goal)
      await proxies[kill % proxies.length].restart()
    }
    await until('a stale write', () => stale > 0)
    isRunning = false
    await Promise.all(workers)

    for (const sku of SETS) {
      const members = await api.value(sku)
      expect(acknowledged.filter(([set, member]) => set === sku && !members.includes(member))).toEqual([])
      // No request began while a write was running.
      const history = await api.history(sku)
      expect(
        history.filter((event, at) => history[at - 1] === 'PUT begun' && event.endsWith('begun')),
      ).toEqual([])
    }
  },
  120_000,
)
