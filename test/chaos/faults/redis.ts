// These strike the lock's Redis. The Redis store is another server.
import { rmSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { type Blow, type Fault, WORK_MS } from './fault.ts'

/** A fault that is over once `action` is, with the holder still at work. */
export function sudden(about: string, action: (blow: Blow) => unknown): Fault {
  return {
    about,
    async strike(blow) {
      await action(blow)
      blow.healed()
      await sleep(WORK_MS)
    },
  }
}

const FILL = "for i = 1, 60 do redis.call('SETRANGE', 'filler:' .. i, 100000, 'x') end"
const UNFILL = "for i = 1, 60 do redis.call('DEL', 'filler:' .. i) end"

export const REDIS_FAULTS: Record<string, Fault> = {
  'redis-asleep': sudden('`DEBUG SLEEP` for two TTLs', ({ stage, ttlMs }) =>
    stage.redis.call('debug', 'sleep', (2 * ttlMs) / 1000),
  ),
  flushall: sudden('`FLUSHALL`', ({ stage }) => stage.redis.call('flushall')),
  'script-flush': sudden('`SCRIPT FLUSH`', ({ stage }) => stage.redis.call('script', 'flush')),
  'restart-empty': sudden('SIGKILL, and a start with no data', ({ stage }) => stage.redis.restart()),
  'old-snapshot': {
    about: 'SIGKILL, and a start from a snapshot that is 0.6 s old and holds an earlier lease',
    async strike({ stage, resume, attempt, healed }) {
      await stage.redis.call('save')
      resume()
      await sleep(600)
      const later = await stage.catch('holder', attempt.resource)
      await stage.redis.restart()
      healed()
      rmSync(join(stage.redis.folder, 'dump.rdb'))
      await sleep(WORK_MS)
      later?.resume()
    },
  },
  eviction: sudden('Other data overfills a Redis that has `allkeys-random`', async ({ stage: { redis } }) => {
    await redis.call('config', 'set', 'maxmemory', '4mb', 'maxmemory-policy', 'allkeys-random')
    for (let waves = 0; waves < 5; waves++) await redis.call('eval', FILL, 0)
    await redis.call('eval', UNFILL, 0)
    await redis.call('config', 'set', 'maxmemory', '0')
  }),
}
