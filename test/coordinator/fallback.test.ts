import { once } from 'node:events'
import { describe, expect } from 'vitest'
import { createTestEngine } from '../../testing/index.ts'
import { test } from './fixture.ts'
import { failureOf, queued, sleep } from './helpers.ts'

const local = { fallback: 'local' }

describe.concurrent("fallback: 'local'", () => {
  test('locks go on through an outage, marked, with rising tokens, and return by themselves', async ({
    open,
    redis,
  }) => {
    const locks = open(local)
    const cycle = () => locks.withLock('r', ({ token, degraded }) => ({ token, degraded }))
    const [degraded, recovered] = [once(locks, 'degraded'), once(locks, 'recovered')]
    const leases = [await cycle()]
    await redis.kill()
    leases.push(await cycle())
    await degraded
    await redis.start()
    await recovered
    leases.push(await cycle())
    expect(leases.map((lease) => lease.degraded)).toEqual([false, true, false])
    expect([leases[0].token < leases[1].token, leases[1].token < leases[2].token]).toEqual([true, true])
  })

  test('the process excludes itself across both changes of engine', async ({ open, redis }) => {
    const locks = open(local)
    const onRedis = await locks.acquire('r')
    const waiting = locks.acquire('r')
    await queued(locks, 'r', 1)
    await Promise.all([redis.kill(), once(locks, 'degraded')])
    expect(await locks.tryAcquire('r', { waitMs: 200 })).toBeNull()
    await onRedis.release()
    const onLocal = await waiting
    expect(() => onLocal.handoff()).toThrow(/degraded/)

    await Promise.all([redis.start(), once(locks, 'recovered')])
    expect(await locks.tryAcquire('r', { waitMs: 200 })).toBeNull()
    expect([await onLocal.release(), (await locks.acquire('r')).degraded]).toEqual([true, false])
  })

  // Its withdrawal from Redis is retried every 250 ms, so the outage ends at several points of that cycle.
  test.for([0, 50, 100, 150, 200])('a wait that went local and came back keeps its lock (%i)', async (ms) => {
    await using engine = createTestEngine()
    const prefix = `came-back-${ms}`
    const locks = engine.coordinator({ ...local, prefix })
    const end = engine.outage()
    const waits = [locks.acquire('r'), locks.acquire('r')]
    const first = await Promise.race(waits)
    await sleep(600 + ms).then(end)
    await once(locks, 'recovered')
    await first.release()
    await Promise.all(waits)
    await sleep(400)
    expect(await engine.coordinator({ prefix }).tryAcquire('r')).toBeNull()
  })

  test('an outage that is over causes no fallback', async ({ open, redis }) => {
    const locks = open(local)
    await redis.kill()
    await failureOf(locks.inspect('r'))
    await redis.start()
    await sleep(50)
    expect((await locks.acquire('r')).degraded).toBe(false)
  })

  test("a local lease waits for another coordinator's lease on Redis", async ({ open, redis }) => {
    await open(local).acquire('r')
    await redis.kill()
    const locks = open(local)
    await locks.withLock('other', () => {})
    expect(await locks.tryAcquire('r')).toBeNull()
  })

  test('a silent Redis is an outage too', async ({ open, relay }) => {
    relay.silent = true
    expect((await open({ ...local, redis: relay.url }).acquire('r')).degraded).toBe(true)
  })

  test('a dropped connection is not an outage', async ({ open, relay }) => {
    const locks = open({ ...local, redis: relay.url })
    await locks.inspect('r')
    relay.cut()
    expect((await locks.acquire('r')).degraded).toBe(false)
  })

  test('never on a wrong password, a failed WAIT, or by default', async ({ open, redis }) => {
    expect((await failureOf(open({ ...local, replicas: 1 }).acquire('r'))).message).toMatch(/replicas/)
    await redis.call('config', 'set', 'requirepass', 'right')
    const wrong = open({ ...local, redis: redis.url.replace('//', '//:wrong@') })
    for (let i = 0; i < 3; i++) expect((await failureOf(wrong.acquire('r'))).message).toMatch(/WRONGPASS/)
    await redis.kill()
    expect((await failureOf(open().acquire('r', { waitMs: 1000 }))).code).toBe('UNAVAILABLE')
  })
})
