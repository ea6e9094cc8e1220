// `guard.run` behind a Redis stream, with fences from a real coordinator in the messages.
import { Redis } from 'ioredis'
import { afterAll, expect, test } from 'vitest'
import { createCoordinator } from '../../coordinator/index.ts'
import { redisStore } from '../../guard/index.ts'
import { startRedis } from '../support/redis.ts'
import { guardOn, outcome } from './helpers.ts'

const server = await startRedis()
const redis = new Redis(server.url, { protocol: 2 })
const locks = createCoordinator({ redis: server.url })
afterAll(() => Promise.all([locks.close(), redis.quit()]).then(server.stop))

const publish = (count) =>
  locks.withLock('stock', (lease) =>
    redis.xadd('updates', '*', 'count', count, ...Object.entries(lease.headers()).flat()),
  )

const receive = async (consumer) =>
  (await redis.xreadgroup('GROUP', 'workers', consumer, 'COUNT', 1, 'STREAMS', 'updates', '>'))[0][1][0]

/** Takes over a message that was delivered and never acknowledged. */
const reclaim = async (consumer) => (await redis.xautoclaim('updates', 'workers', consumer, 0, 0))[1][0]

/** Each call is a consumer with a guard of its own. */
function apply([, [, count, header, fence]]) {
  const work = ({ tx }) => tx.call('SET', 'stock', count)
  return outcome(guardOn(redisStore(redis)).run('stock', { [header]: fence }, work))
}

test("a redelivered message is admitted until a later lease's has been, and is stale from then on", async () => {
  await redis.xgroup('CREATE', 'updates', 'workers', 0, 'MKSTREAM')
  await publish(9)
  await publish(8)

  // Two consumers in a row apply the first message and die before they acknowledge it.
  const first = await receive('one')
  expect([await apply(first), await apply(await reclaim('two'))]).toEqual(['ok', 'ok'])
  expect(await redis.get('stock')).toBe('9')

  const second = await receive('three')
  expect(await apply(second)).toBe('ok')
  await redis.xack('updates', 'workers', second[0])

  const redelivered = await reclaim('three')
  expect(redelivered).toEqual(first)
  expect([await apply(redelivered), await redis.get('stock')]).toEqual(['STALE_TOKEN', '8'])
})
