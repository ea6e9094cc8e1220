import { expect, onTestFinished, test } from 'vitest'
import { createCoordinator } from '../../../coordinator/index.ts'
import { startRedis } from '../../support/redis.ts'
import { startRelay } from '../../support/relay.ts'

test('a dead waiter with a short TTL does not keep a free lock for its whole two seconds', async () => {
  const redis = await startRedis()
  const link = await startRelay(redis.port)
  const [alive, doomed] = [redis, link].map(({ port }) =>
    createCoordinator({ redis: `redis://127.0.0.1:${port}` }),
  )
  onTestFinished(async () => {
    await Promise.all([alive.close(), doomed.close()])
    await Promise.all([link.stop(), redis.stop()])
  })

  const lease = await alive.acquire('stock')
  doomed.acquire('stock', { ttlMs: 100 }).catch(() => {})
  await expect.poll(async () => (await redis.call('hvals', 'fencepost:locks')).join()).toMatch(/ waiting /)
  link.silent = true
  await lease.release()

  // Both times are Redis's own, so the machine's load has no part in this.
  const stored = (await redis.call('hvals', 'fencepost:locks')).join('\n')
  const [, deadline] = / ready (\d+)/.exec(stored)
  const [, , now] = (await redis.call('hget', 'fencepost:locks', 'state')).split(' ')
  expect(deadline - now).toBeLessThanOrEqual(900)
})
