import { expect, test } from 'vitest'
import { createTestEngine } from '../../testing/index.ts'
import { failureOf, queued, times } from './helpers.ts'

test('its coordinators share locks, and two engines do not', async () => {
  await using engine = createTestEngine()
  await using other = createTestEngine()
  await engine.coordinator().acquire('r')
  expect(await engine.coordinator().tryAcquire('r')).toBeNull()
  expect(await other.coordinator().tryAcquire('r')).not.toBeNull()
})

test('advance expires the leases whose TTL has passed, and serves the waiters', async () => {
  await using engine = createTestEngine()
  const locks = engine.coordinator()
  const short = await Promise.all(times(1000, (i) => locks.acquire(`r${i}`, { ttlMs: 30_000 })))
  const long = await locks.acquire('long', { ttlMs: 90_000 })
  const next = engine.coordinator().acquire('r0')
  await queued(locks, 'r0', 1)
  await engine.advance(31_000)
  expect([short.every((lease) => lease.signal.aborted), long.signal.aborted]).toEqual([true, false])
  expect((await next).token).toBeGreaterThan(short[0].token)
})

test('expire ends a lease in the middle of its work', async () => {
  await using engine = createTestEngine()
  const error = await failureOf(engine.coordinator().withLock('stock 1', () => engine.expire('stock 1')))
  expect(error).toMatchObject({ code: 'LEASE_LOST', reason: 'expired', completed: true })
})

test('an outage lasts until it is ended', async () => {
  await using engine = createTestEngine()
  const locks = engine.coordinator()
  const end = engine.outage()
  expect((await failureOf(locks.acquire('r', { waitMs: 50 }))).code).toBe('UNAVAILABLE')
  end()
  expect(await locks.tryAcquire('r')).not.toBeNull()
})
