import { describe, expect } from 'vitest'
import { isPlausible } from '../../../protocol/token.ts'
import { test, tokenOf } from '../../redis/fixture.ts'
import { startRedisWithClock } from '../../support/faketime.ts'
import { startRedis } from '../../support/redis.ts'

const HOUR = 3600
const YEAR = 365 * 24 * HOUR

describe.concurrent("Redis's clock and data", () => {
  test.for([-5, 5, -HOUR, HOUR, -YEAR, YEAR])(
    'tokens rise and stay plausible through a step of %d s, and the step home',
    async (seconds, { own, open }) => {
      const redis = await own(startRedisWithClock())
      let last = 0
      for (const offset of [0, seconds, seconds, 0, 0]) {
        redis.setClockOffset(offset)
        expect(Math.abs((await redis.call('time'))[0] - offset - Date.now() / 1000)).toBeLessThan(4)
        // A new coordinator remembers no token.
        const token = await tokenOf(open(redis.url))
        expect([token > last, isPlausible(token)]).toEqual([true, true])
        last = token
      }
    },
  )

  test.for([HOUR, YEAR])(
    '%d s back, a dead holder blocks for two TTLs at most',
    async (seconds, { own, open }) => {
      const redis = await own(startRedisWithClock())
      const dead = await open(redis.url).acquire('r', { ttlMs: 3000, renew: false })
      redis.setClockOffset(-seconds)
      const next = await open(redis.url).acquire('r', { waitMs: 6000 })
      expect([dead.remainingMs, next.token > dead.token]).toEqual([0, true])
    },
  )

  test('an old snapshot, a flush and an empty restart each give a higher token', async ({ own, open }) => {
    const [saved, plain] = [await own(startRedis()), await own(startRedis())]
    await tokenOf(open(saved.url))
    await saved.call('save')
    for (const [redis, forget, keys] of [
      [saved, saved.restart, 1],
      [plain, () => plain.call('flushall'), 0],
      [plain, plain.restart, 0],
    ]) {
      const before = await tokenOf(open(redis.url))
      await forget()
      expect(await redis.call('dbsize')).toBe(keys)
      expect(await tokenOf(open(redis.url))).toBeGreaterThan(before)
    }
  })
})
