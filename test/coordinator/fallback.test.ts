import { once } from 'node:events'
import { describe, expect } from 'vitest'
import { test } from './fixture.ts'
import { failureOf, queued } from './helpers.ts'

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
