import { once } from 'node:events'
import { expect, onTestFinished, test } from 'vitest'
import { createCoordinator } from '../../coordinator/index.ts'
import { guarded, openShop } from '../../demo/shop.ts'
import { start, stop, until } from '../support/processes.ts'
import { startRedis } from '../support/redis.ts'

const PLENTY = 1_000_000

test('three processes sell through a Redis outage, oversell nothing, and return to Redis', async () => {
  const redis = await startRedis()
  const shop = await openShop(guarded(), { hat: PLENTY })
  const url = `${shop.apis.inventory}/stock/hat`
  const args = ['--import', 'tsx', 'test/demo/seller.ts', redis.url, url]
  const sellers = [1, 2, 3].map(() => start(process.execPath, args))
  const ends = sellers.map((seller) => once(seller, 'close'))
  onTestFinished(async () => {
    await Promise.all([...sellers.map((seller) => stop(seller)), redis.stop()])
    shop.close()
  })
  const sales = (seller, how) => seller.output.split(how).length - 1
  const eachSellsMore = (how) => {
    const before = sellers.map((seller) => sales(seller, how))
    return until(`"${how}"`, () => sellers.every((seller, i) => sales(seller, how) >= before[i] + 5))
  }

  await eachSellsMore('sold on Redis')
  await redis.kill()
  await eachSellsMore('sold locally')
  await until('the guard to settle a race', () => shop.refused > 0)
  await redis.start()
  await eachSellsMore('sold on Redis')

  // So that the sale runs out, all but ten hats are withdrawn, under the lock like any other change.
  const locks = createCoordinator({ redis: redis.url })
  onTestFinished(() => locks.close())
  const withdrawn = await locks.withLock('stock:hat', async (lease) => {
    const { count } = await (await lease.fetch(url)).json()
    const headers = { 'Content-Type': 'application/json' }
    await lease.fetch(url, { method: 'PUT', headers, body: JSON.stringify({ count: 10 }) })
    return count - 10
  })
  expect((await Promise.all(ends)).map(([code]) => code)).toEqual([0, 0, 0])
  expect(shop.stock.get('hat').count).toBe(0)
  expect(sellers.reduce((sum, seller) => sum + sales(seller, 'sold'), 0)).toBe(PLENTY - withdrawn)
})
