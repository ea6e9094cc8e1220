import { randomUUID } from 'node:crypto'
import { Socket } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { parseFences, signedPart, signerOf } from '../../protocol/fence.ts'
import { Leases } from '../../service/leases.ts'
import { startRedis } from '../support/redis.ts'
import { startRelay } from '../support/relay.ts'
import { serve } from './support.ts'

let redis
beforeAll(async () => {
  redis = await startRedis()
})
afterAll(() => redis.stop())

describe.each(['Redis', 'embedded'])('on %s', (engine) => {
  const start = (options) => serve(engine === 'Redis' ? redis.url : 'embedded', options)

  test('a lease is acquired on one replica, renewed on a second and released on a third', async () => {
    const first = await start()
    const [second, third] = [await start({ prefix: first.prefix }), await start({ prefix: first.prefix })]
    const { lease, token } = await first.hold('a')
    await first.close()
    expect((await second.post('renew', lease)).body.validForMs).toBeGreaterThan(29_000)
    expect((await third.post('release', lease)).body).toEqual({ released: true })
    expect((await third.post('release', lease)).body).toEqual({ released: false })
    expect((await second.post('renew', lease)).body).toMatchObject({ status: 409, code: 'LEASE_LOST' })
    expect((await second.hold('a')).token).toBeGreaterThan(token)
  })

  test('a busy lock names its holder', async () => {
    const { hold, post } = await start()
    const { token } = await hold('a', { owner: 'worker 1' })
    const { body } = await post('acquire', { resources: 'a', waitMs: 0 })
    expect(body).toMatchObject({ status: 409, code: 'LOCK_TIMEOUT', holder: { owner: 'worker 1', token } })
  })

  test('waiting requests are granted in arrival order', async () => {
    const { hold, post, untilWaiting } = await start()
    let held = await hold('a')
    const waits = []
    for (const count of [1, 2, 3]) {
      waits.push(hold('a'))
      await untilWaiting('a', count)
    }
    for (const wait of waits) {
      await post('release', held.lease)
      const next = await wait
      expect(next.token).toBeGreaterThan(held.token)
      held = next
    }
  })

  test('readers share, and a semaphore admits its permits and gives no fence', async () => {
    const { hold, post } = await start()
    for (const _ of [1, 2]) {
      expect((await hold('read', { mode: 'shared' })).fence).toContain('mode=shared')
      expect((await hold('pool', { permits: 2 })).fence).toBeNull()
    }
    expect((await post('acquire', { resources: 'read', waitMs: 0 })).status).toBe(409)
    expect((await post('acquire', { resources: 'pool', permits: 2, waitMs: 0 })).status).toBe(409)
  })

  test('several resources are taken all or not at all, each with a signed fence', async () => {
    const secret = 'a secret of some length'
    const { hold, post, locks } = await start({ secret })
    const names = ['../é ü/%2F', '__proto__']
    const { fence, tokens, lease } = await hold(names)
    const fences = parseFences(fence)
    expect(fences.map(({ resource, token }) => [resource, token])).toEqual(Object.entries(tokens))
    for (const each of fences) expect(each.signature).toBe(signerOf(secret)(signedPart(each)))
    expect((await post('acquire', { resources: ['!', names[0]], waitMs: 0 })).status).toBe(409)
    expect(await locks.inspect('!')).toBeNull()
    expect((await post('release', lease)).body.released).toBe(true)
    expect((await locks.list()).locks).toEqual([])
  })

  test('the service renews nothing, so the lease of a silent client ends', async () => {
    const { hold, post } = await start()
    const { lease } = await hold('a', { ttlMs: 300 })
    await hold('a')
    expect((await post('renew', lease)).body.code).toBe('LEASE_LOST')
    expect((await hold('b', { ephemeral: true })).validForMs).toBeLessThan(2500 + 1000)
  })

  test('renewals are refused at the hold limit, which a leader does not have', async () => {
    const { hold, post, locks } = await start()
    const { lease } = await hold('a', { maxHoldMs: 200 })
    await expect.poll(async () => (await post('renew', lease)).body.reason).toBe('hold-limit')
    await hold('leader', { maxHoldMs: null })
    expect((await locks.inspect('leader')).holders[0].limited).toBe(false)
  })

  test('asking again with the same id, on any replica, gives the same lease', async () => {
    const first = await start()
    const second = await start({ prefix: first.prefix })
    const id = randomUUID()
    const { fence } = await first.hold('a', { id })
    expect((await second.hold('a', { id, waitMs: 0 })).fence).toBe(fence)
    expect((await first.locks.inspect('a')).holderCount).toBe(1)
  })

  test('the lease id in a fence neither renews nor releases', async () => {
    const { hold, post, get } = await start()
    const { fence, id } = await hold('a')
    const seen = { id: parseFences(fence)[0].leaseId, resources: 'a' }
    expect((await post('renew', seen)).status).toBe(409)
    expect((await post('release', seen)).body.released).toBe(false)
    const listing = (await get('/v1/locks')).body
    expect(listing.locks).toHaveLength(1)
    expect(fence + JSON.stringify(listing)).not.toContain(id)
  })

  test('a client that hangs up leaves the queue', async () => {
    const { hold, post, untilWaiting } = await start()
    await hold('a')
    const hangUp = new AbortController()
    const wait = post('acquire', { resources: 'a', waitMs: 60_000 }, { signal: hangUp.signal }).catch(
      () => {},
    )
    await untilWaiting('a', 1)
    hangUp.abort()
    await wait
    await untilWaiting('a', 0)
  })

  test("a guard's mark lifts the next token on every replica, unless it is implausible", async () => {
    const first = await start()
    const second = await start({ prefix: first.prefix })
    const mark = (Date.now() + 3_600_000) * 1000
    expect((await first.post('mark', { resource: 'a', mark })).status).toBe(200)
    expect((await first.post('mark', { resource: 'a', mark: mark * 2 })).status).toBe(400)
    expect((await second.hold('a')).token).toBe(mark + 1)
    // As a guard's answer gives it.
    expect((await first.post('mark', { resource: 'b', mark: String(mark + 50) })).status).toBe(200)
    expect((await second.hold('b')).token).toBe(mark + 51)
  })
})

test('a client that hangs up while its grant is on the way leaves no hold', async () => {
  const relay = await startRelay(redis.port)
  const { post, locks, prefix } = await serve(`redis://127.0.0.1:${relay.port}`)
  const direct = await serve(redis.url, { prefix })
  await locks.inspect('a')
  relay.delayMs = 400
  const hangUp = new AbortController()
  const wait = post('acquire', { resources: 'a' }, { signal: hangUp.signal }).catch((error) => error.name)
  await expect.poll(() => direct.locks.inspect('a')).not.toBeNull()
  hangUp.abort()
  expect(await wait).toBe('AbortError')
  await expect.poll(() => direct.locks.inspect('a')).toBeNull()
  await locks.close()
  await relay.stop()
})

test('a grant for a connection that is closing, but not yet closed, is given back', async () => {
  const { locks } = await serve(redis.url)
  const closing = Object.assign(new Socket(), { writable: false })
  await expect(new Leases(locks, 1).acquire({ resources: 'a' }, closing)).rejects.toThrow('closed')
  expect(await locks.inspect('a')).toBeNull()
})

test('validForMs counts from the request, so it covers the wait and never passes the expiry', async () => {
  const { hold, post, untilWaiting } = await serve(redis.url)
  const { lease } = await hold('a')
  const sentAt = performance.now()
  const wait = hold('a', { ttlMs: 5000 })
  await untilWaiting('a', 1)
  await sleep(500)
  await post('release', lease)
  const { validForMs } = await wait
  expect(validForMs).toBeGreaterThan(5000)
  expect(sentAt + validForMs).toBeLessThan(performance.now() + 5000)
})
