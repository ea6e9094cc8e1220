// What holds for every store that several guards share. `storeIn(name, options)` makes one with its own marks.
import { setTimeout as sleep } from 'node:timers/promises'
import { expect, test } from 'vitest'
import { fence, guardOn, latch, outcome } from './helpers.ts'

const nothing = () => {}

export function sharedStoreTests(storeIn, countMarks) {
  test('replicas that start together all find their store', async () => {
    const starts = [1, 2, 3, 4].map((i) => guardOn(storeIn('race')).run(`r${i}`, fence(`r${i}`, 1), () => i))
    expect(await Promise.all(starts)).toEqual([1, 2, 3, 4])
  })

  test('idle marks are pruned, and their stale tokens stay refused', async () => {
    const guard = guardOn(storeIn('pruned', { idleMs: 200 }))
    const token = Date.now() * 1000
    const send = (name, token) => outcome(guard.run(name, fence(name, 1, { token }), nothing))
    expect(await send('order', token)).toBe('ok')
    await expect
      .poll(async () => [await send('busy', Date.now() * 1000), await countMarks('pruned')])
      .toEqual(['ok', 1])
    expect(await send('order', token - 1)).toBe('STALE_TOKEN')
    expect(await send('order', Date.now() * 1000)).toBe('ok')
  })

  test("keeps an external issuer's tokens exact, and refuses to mix issuers", async () => {
    const guard = guardOn(storeIn('outside'), { issuer: 'external' })
    const send = (token) => guard.run('r', { 'fencing-token': String(token) }, (turn) => turn.token)
    expect(await send('0000000000')).toBe(0n)
    expect(await send(2n ** 63n - 1n)).toBe(2n ** 63n - 1n)
    await expect(send(2n ** 63n - 2n)).rejects.toMatchObject({ mark: 2n ** 63n - 1n })
    await expect(guardOn(storeIn('outside')).run('r', fence('r', 1), nothing)).rejects.toThrow(
      /issuer 'external'/,
    )
  })

  test("gives up on another instance's turn after waitMs", async () => {
    const [started, finish] = [latch(), latch()]
    const first = guardOn(storeIn('race')).run('slow', fence('slow', 1), () => {
      started.open()
      return finish
    })
    await started
    const second = await outcome(
      guardOn(storeIn('race'), { waitMs: 100 }).run('slow', fence('slow', 2), nothing),
    )
    finish.open()
    await first
    expect(second).toBe('TURN_TIMEOUT')
  })

  test('an unfenced request takes a turn and leaves the mark as it was', async () => {
    const guard = guardOn(storeIn('race'), { require: 'none' })
    await guard.run('mixed', fence('mixed', 2), nothing)
    expect(await guard.run('mixed', {}, ({ tx, token }) => [typeof tx, token])).toEqual(['object', undefined])
    expect(await outcome(guard.run('mixed', fence('mixed', 1), nothing))).toBe('STALE_TOKEN')
    expect(await outcome(guard.run('mixed', fence('mixed', 2), nothing))).toBe('ok')
  })
}

export function outageTest(storeIn, server) {
  test('with the store down, answers 503 within waitMs and a second, runs nothing, and recovers', async () => {
    const guard = guardOn(storeIn('race'), { waitMs: 200 })
    let runs = 0
    const send = () => guard.run('outage', fence('outage', 1), () => runs++)
    await expect.poll(() => outcome(send())).toBe('ok')
    await server().kill()
    runs = 0
    const refusal = await Promise.race([send().catch((error) => error), sleep(5000, 'late', { ref: false })])
    await server().start()
    expect([refusal.code, refusal.status, runs]).toEqual(['STORE_UNAVAILABLE', 503, 0])
    await expect.poll(() => outcome(send())).toBe('ok')
  })
}
