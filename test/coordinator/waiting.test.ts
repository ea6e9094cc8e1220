// Waiting under load: over a slow link, beside a blocked process, by the thousand, and through a stall.
import { describe, expect } from 'vitest'
import { Coordinator } from '../../coordinator/internal.ts'
import { until } from '../support/processes.ts'
import { scriptCalls, test } from './fixture.ts'
import { failureOf, gate, lossOf, queued, sleep, times } from './helpers.ts'

const fieldsOf = async (redis, prefix) => (await redis.call('hvals', `${prefix}:locks`)).join('\n')

/** Runs for `ms` at a time without a break, and then lets its event loop turn once. */
const blocking = (ms) =>
  `setInterval(() => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ${ms}), 1).unref()`

describe('a hand-off to another process', () => {
  /** `next` has a standing claim behind `holder`. It is far from Redis, so that the claim stands for a while. */
  async function standingClaim({ open, relay, redis, prefix }) {
    const [locks, far] = [open(), open({ redis: relay.url, ttlMs: 8000 })]
    relay.delayMs = 100
    for (let i = 0; i < 6; i++) await far.inspect('r')
    // A claim is made only behind a hold that was short, which on a loaded machine may take a few tries.
    return until('a standing claim', async () => {
      const first = await locks.acquire('r')
      const brief = locks.withLock('r', () => {})
      const second = locks.acquire('r')
      await queued(locks, 'r', 2)
      const next = far.acquire('r')
      await queued(locks, 'r', 3)
      await Promise.all([first.release(), brief])
      const holder = await second
      for (const end = Date.now() + 1000; Date.now() < end; ) {
        if (/ waiting \d+ 00 /.test(await fieldsOf(redis, prefix))) return { locks, holder, next }
      }
      await holder.release()
      await (await next).release()
    })
  }

  test('counts from the claim', async ({ open, relay, redis, prefix }) => {
    const { locks, holder, next } = await standingClaim({ open, relay, redis, prefix })
    await holder.release()
    const lease = await next
    expect(lease.token).toBeGreaterThan(holder.token)
    const stored = await locks.inspect('r')
    expect(lease.remainingMs).toBeLessThan(stored.holders[0].remainingMs)
  })

  test('is only offered to a waiter that has been silent since its claim', async ({
    open,
    relay,
    redis,
    prefix,
  }) => {
    const { locks, holder, next } = await standingClaim({ open, relay, redis, prefix })
    relay.silent = true
    failureOf(next)
    // Longer than a claim stands at this distance, and far shorter than its TTL.
    await sleep(1500)
    await holder.release()
    expect((await locks.inspect('r'))?.holders.filter(({ token }) => token > 0) ?? []).toEqual([])
    expect(await open().tryAcquire('r', { waitMs: 4000 })).not.toBeNull()
  })

  test('goes back to an offer if the hold ahead turns out to be long', async ({
    open,
    relay,
    redis,
    prefix,
  }) => {
    const { locks, holder, next } = await standingClaim({ open, relay, redis, prefix })
    failureOf(next)
    await until('the withdrawal', async () => / waiting \d+ 0 /.test(await fieldsOf(redis, prefix)))
    relay.silent = true
    await holder.release()
    expect(await locks.tryAcquire('r', { waitMs: 4000 })).not.toBeNull()
  })
})

describe.concurrent('a waiter that misses its offer', () => {
  test('lets the others go on, and comes back to its old place', async ({ open, spawn }) => {
    const locks = open({ waitMs: Infinity })
    const first = await locks.acquire('r')
    const child = spawn(
      "for (const i of [1, 2, 3]) locks.withLock('r', () => console.log(i), { owner: 'slow' + i })",
      { waitMs: 600_000 },
    )
    await queued(locks, 'r', 3)
    const [second, third] = [locks.acquire('r'), locks.withLock('r', () => {}, { owner: 'later' })]
    await queued(locks, 'r', 5)
    child.kill('SIGSTOP')
    await first.release()
    const holder = await second
    child.kill('SIGCONT')
    await queued(locks, 'r', 4)
    const owners = (await locks.inspect('r')).waiters.map(({ owner }) => owner)
    expect(owners).toEqual(['slow1', 'slow2', 'slow3', 'later'])
    await Promise.all([holder.release(), third])
    expect([await child.exited, child.output]).toEqual([0, '1\n2\n3\n'])
  })

  test('has the lock reserved only briefly', async ({ open, relay, redis, prefix }) => {
    const holder = await open().acquire('r')
    const cut = open({ redis: relay.url })
    await cut.inspect('r')
    const startedAt = performance.now()
    await cut.inspect('r')
    const roundTripMs = performance.now() - startedAt
    failureOf(cut.acquire('r'))
    await queued(open(), 'r', 1)
    relay.silent = true
    await holder.release()
    // Both times are Redis's own, so the machine's load has no part in this.
    const stored = await fieldsOf(redis, prefix)
    const [[, deadline], [, now]] = [/ ready (\d+)/.exec(stored), /^1 \d+ (\d+)/m.exec(stored)]
    expect(deadline - now).toBeLessThanOrEqual(101 + 2 * roundTripMs)
  })

  test.for([
    [1200, {}],
    [2500, {}],
    [2500, { permits: 1 }],
  ])(
    'is served although its process blocks %i ms at a time, with %o',
    async ([ms, kind], { open, spawn }) => {
      const locks = open({ waitMs: Infinity, ...kind })
      const first = await locks.acquire('r')
      const child = spawn(`await locks.inspect('r'); ${blocking(ms)}; await locks.withLock('r', () => {})`, {
        waitMs: 50_000,
        ...kind,
      })
      await queued(locks, 'r', 1)
      let [isServed, turns] = [false, 0]
      const callers = times(10, async () => {
        for (; !isServed; turns++) await locks.withLock('r', () => sleep(20))
      })
      await first.release()
      expect(await child.exited).toBe(0)
      isServed = true
      await Promise.all(callers)
      expect(turns).toBeGreaterThan(10)
    },
  )
})

describe.concurrent('idle waiters', () => {
  test.for([1, 1000])(
    'a thousand over %i names share one heartbeat',
    async (names, { open, redis, prefix }) => {
      const [holders, locks] = [open({ ttlMs: 600_000 }), open({ waitMs: Infinity })]
      const held = await Promise.all(times(names, (i) => holders.acquire(`r${i}`)))
      const waits = times(1000, (i) => locks.withLock(`r${i % names}`, () => {}))
      await queued(holders, `r${names - 1}`, 1000 / names)
      const entries = async () => (await fieldsOf(redis, prefix)).match(/.* waiting .*/g).sort()
      const [before, calls, startedAt] = [await entries(), await scriptCalls(redis), Date.now()]
      await sleep(2500)
      expect(await entries()).toEqual(before)
      // Beside the heartbeat, a look for a replica once a second.
      expect((await scriptCalls(redis)) - calls).toBeLessThan(2 + (Date.now() - startedAt) / 300)
      await Promise.all([...held.map((lease) => lease.release()), ...waits])
    },
  )

  test('of the service share it too, and two requests for one lease are both answered', async ({
    open,
    redis,
  }) => {
    const holder = await open({ ttlMs: 600_000 }).acquire('r')
    const [one, other] = times(2, () => Coordinator.detachedLeasesOf(open({ waitMs: Infinity })))
    const keyOf = (i) => `the-key-of-lease-${i}`
    const waits = times(200, (i) => one.acquire(keyOf(i), 'r'))
    for (const wait of waits.slice(2)) failureOf(wait)
    await queued(open(), 'r', 200)
    const [calls, startedAt] = [await scriptCalls(redis), Date.now()]
    await sleep(2500)
    expect((await scriptCalls(redis)) - calls).toBeLessThan(2 + (Date.now() - startedAt) / 300)

    const again = other.acquire(keyOf(1), 'r')
    await sleep(1500)
    await holder.release()
    await (await waits[0]).release()
    const [first, second] = await Promise.all([waits[1], again])
    expect(first.token).toBe(second.token)
  })

  test('of the service queue again if their lease is released under them', async ({ open }) => {
    const locks = open({ ttlMs: 600_000, waitMs: Infinity })
    const [holder, detached] = [await locks.acquire('r'), Coordinator.detachedLeasesOf(locks)]
    const wait = detached.acquire('the-key-of-a-lease', 'r')
    await queued(locks, 'r', 1)
    await detached.release('the-key-of-a-lease', 'r')
    await holder.release()
    expect((await wait).token).toBeGreaterThan(holder.token)
  })

  test('find out that Redis has lost them', async ({ open, redis }) => {
    await open().acquire('r', { ttlMs: 600_000 })
    const locks = open()
    const waits = times(50, () => locks.withLock('r', () => 1))
    await queued(locks, 'r', 50)
    await redis.call('flushall')
    expect(await Promise.all(waits)).toHaveLength(50)
  })

  test('find out that a notice was not delivered', async ({ open, redis }) => {
    await redis.call('acl', 'setuser', 'mute', 'on', '>secret', '~*', '+@all', '-spublish', '-publish')
    const holder = await open({ redis: redis.url.replace('//', '//mute:secret@'), ttlMs: 600_000 }).acquire(
      'r',
    )
    const next = open().acquire('r')
    await queued(open(), 'r', 1)
    await holder.release()
    expect((await next).token).toBeGreaterThan(holder.token)
  })

  test('are told when the hold ahead is cut short', async ({ open }) => {
    const locks = open({ ttlMs: 600_000 })
    const [kept, handed] = [await locks.acquire('a', { holdAtLeastMs: 3000 }), await locks.acquire('b')]
    const waits = [open().acquire('a'), open().acquire('b')]
    await Promise.all([queued(locks, 'a', 1), queued(locks, 'b', 1)])
    await kept.release()
    ;(await locks.resume(handed.handoff(), { ttlMs: 1500 })).handoff()
    expect(await Promise.all(waits)).toHaveLength(2)
  })
})

describe.concurrent('a slow Redis', () => {
  test('a stall of seconds leaves the order as it was', async ({ open, redis }) => {
    const all = times(4, () => open({ waitMs: Infinity }))
    const [served, waits, stalled] = [[], [], gate()]
    const holding = open().withLock('r', () => stalled)
    await until('the hold', () => all[0].inspect('r'))
    for (let i = 0; i < 12; i++) {
      waits.push(all[3 - (i % 4)].withLock('r', () => served.push(i)))
      await queued(all[0], 'r', i + 1)
    }
    await sleep(2200)
    redis.child.kill('SIGSTOP')
    await sleep(2600)
    // The release is the first call that Redis then reads, on a connection that has not been given up.
    stalled.open()
    await sleep(100)
    redis.child.kill('SIGCONT')
    await Promise.all([holding, ...waits])
    expect(served).toEqual(times(12, (i) => i))
  })

  test('800 ms away, a free lock is granted however short the wait', async ({ open, relay }) => {
    relay.delayMs = 400
    const locks = open({ redis: relay.url })
    expect(await locks.tryAcquire('a')).not.toBeNull()
    expect(await locks.tryAcquire('b', { waitMs: 10 })).not.toBeNull()
  })
})

test('coordinators that nobody closes give up their connections, and one that holds keeps its own', async ({
  open,
  redis,
}) => {
  const connections = async () =>
    Number(/connected_clients:(\d+)/.exec(await redis.call('info', 'clients'))[1])
  const lease = await open().acquire('held', { ttlMs: 600_000 })
  const all = times(20, () => open())
  await Promise.all(all.map((locks, i) => locks.withLock(`r${i}`, () => {})))
  await until('idle connections to go', async () => (await connections()) <= 4)
  await sleep(1200)
  expect(await connections()).toBe(4)
  expect(await all[0].revoke('held', { token: lease.token, reason: 'still listening?' })).toBe(true)
  expect((await lossOf(lease)).reason).toBe('revoked')
})
