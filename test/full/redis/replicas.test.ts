import { describe, expect } from 'vitest'
import { failureOf, freed, times } from '../../coordinator/helpers.ts'
import { counted, test, tokenOf } from '../../redis/fixture.ts'
import { until } from '../../support/processes.ts'
import { startRedis } from '../../support/redis.ts'
import { startRelay } from '../../support/relay.ts'
import { QUICK_SYNC, untilReplicated } from '../../support/sentinel.ts'

async function startPair(own) {
  const primary = await own(startRedis(QUICK_SYNC))
  const link = await own(startRelay(primary.port))
  const replica = await own(startRedis([...QUICK_SYNC, '--replicaof', '127.0.0.1', link.port]))
  await untilReplicated(primary)
  const isReplicated = async (resource) =>
    (await replica.call('hexists', 'fencepost:locks', `r:${resource}`)) === 1
  return { primary, replica, link, isReplicated }
}

describe('replicas: 1', () => {
  test.for([
    ['a plain grant', () => {}],
    ['a reconnect', (primary) => primary.call('client', 'kill', 'type', 'normal')],
    ['NOSCRIPT', (primary) => primary.call('script', 'flush')],
  ])('WAIT covers %s: a stalled replica fails it, and leaves no hold', async ([, before], { own, open }) => {
    const { primary, replica, isReplicated } = await startPair(own)
    const locks = open(primary.url, { replicas: 1, ttlMs: 600_000, fallback: 'local' })
    await locks.acquire('first')
    await before(primary)
    replica.child.kill('SIGSTOP')
    const error = await failureOf(locks.acquire('r'))
    expect(error).toMatchObject({ code: 'UNAVAILABLE', message: expect.stringMatching(/Only 0 of the 1/) })
    await freed(locks, 'r')
    replica.child.kill('SIGCONT')
    await locks.acquire('later')
    expect(await isReplicated('later')).toBe(true)
  })

  test('WAIT covers a request that is repeated after its reply was lost', async ({ own, open }) => {
    const { primary, replica } = await startPair(own)
    const relay = await own(startRelay(primary.port))
    const locks = open(`redis://127.0.0.1:${relay.port}`, { replicas: 1 })
    await tokenOf(locks)
    replica.child.kill('SIGSTOP')
    relay.dropReplies = true
    const failure = failureOf(locks.acquire('lost'))
    await until('the grant', () => primary.call('hexists', 'fencepost:locks', 'r:lost'))
    relay.dropReplies = false
    relay.cut()
    expect((await failure).message).toMatch(/Only 0 of the 1/)
  })

  test('grants that wait and fail neither delay renewals nor break their connection', async ({
    own,
    open,
  }) => {
    const { primary, replica } = await startPair(own)
    const locks = open(primary.url, { replicas: 1 })
    const lease = await locks.acquire('held', { ttlMs: 2400 })
    replica.child.kill('SIGSTOP')
    const errors = await Promise.all(times(1500, (i) => failureOf(locks.acquire(`r${i}`))))
    expect(errors.filter(({ message }) => !/Only 0 of the 1/.test(message))).toEqual([])
    expect(await lease.release()).toBe(true)
  })
})

describe('by default', () => {
  test('grants pass a stalled replica, counted, and wait again once it is back', async ({ own, open }) => {
    const { primary, replica, isReplicated } = await startPair(own)
    const { registry, unacknowledged } = counted()
    const locks = open(primary.url, { registry })
    let serial = 0
    const isCovered = async () => {
      const [before, resource] = [await unacknowledged(), `covered${serial++}`]
      await locks.acquire(resource)
      return (await unacknowledged()) === before && resource
    }
    expect(await isReplicated(await until('an acknowledged grant', isCovered))).toBe(true)

    replica.child.kill('SIGSTOP')
    const before = await unacknowledged()
    await Promise.all(times(5000, (i) => tokenOf(locks, `r${i}`)))
    // These would take 20 s if each waited.
    const began = performance.now()
    for (let i = 0; i < 200; i++) await tokenOf(locks)
    expect(performance.now() - began).toBeLessThan(10_000)
    expect((await unacknowledged()) - before).toBe(5200)

    replica.child.kill('SIGCONT')
    expect(await isReplicated(await until('an acknowledged grant', isCovered))).toBe(true)
  })

  test('nothing is counted without a replica, or with replicas: 0', async ({ own, open }) => {
    const [{ primary, replica }, lone] = [await startPair(own), await own(startRedis())]
    const { registry, unacknowledged } = counted()
    replica.child.kill('SIGSTOP')
    await tokenOf(open(primary.url, { registry, replicas: 0 }))
    await tokenOf(open(lone.url, { registry }))
    expect(await unacknowledged()).toBe(0)
    expect(await primary.call('info', 'commandstats')).not.toContain('cmdstat_wait')
  })

  test('a promoted replica that missed a grant gives a higher token', async ({ own, open }) => {
    const { primary, replica, link, isReplicated } = await startPair(own)
    link.silent = true
    const lease = await open(primary.url).acquire('r')
    await replica.call('replicaof', 'no', 'one')
    expect(await isReplicated('r')).toBe(false)
    expect(await tokenOf(open(replica.url))).toBeGreaterThan(lease.token)
  })
})
