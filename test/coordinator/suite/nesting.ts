import { AsyncLocalStorage } from 'node:async_hooks'
import { expect } from 'vitest'
import { StaleTokenError } from '../../../coordinator/index.ts'
import { failureOf, gate, lossOf, queued, sleep, times } from '../helpers.ts'

export function nesting(test) {
  test('a nested call re-enters with the same token, and does not release', async ({ open }) => {
    const locks = open()
    await locks.withLock('r', async (outer) => {
      const inner = await locks.withLock('r', () => locks.withLock('r', (lease) => lease, { mode: 'shared' }))
      expect([inner.headers(), inner.remainingMs]).toEqual([outer.headers(), 0])
      expect(await locks.withLock('r', (lease) => lease.release())).toBe(true)
      expect(await open().tryAcquire('r')).toBeNull()
    })
  })

  test('Promise.all of three nested increments gives 3', async ({ open }) => {
    const locks = open()
    let count = 0
    const increment = async () => {
      const seen = count
      await sleep(5)
      count = seen + 1
    }
    await locks.withLock('r', () => Promise.all(times(3, () => locks.withLock('r', increment))))
    expect(count).toBe(3)
  })

  test('a nested call borrows what is held, and takes and releases the rest', async ({ open }) => {
    const locks = open()
    await locks.withLock('b', async (outer) => {
      const tokens = await locks.withLock(['c', 'b', 'a'], (lease) => lease.tokens)
      expect([[...tokens.keys()], tokens.get('b')]).toEqual([['c', 'b', 'a'], outer.token])
      expect([await locks.inspect('a'), (await locks.inspect('b')).holderCount]).toEqual([null, 1])
    })
  })

  test('another request on the same coordinator does not re-enter', async ({ open }) => {
    const locks = open()
    const [entered, finish] = [gate(), gate()]
    const first = locks.withLock('r', (lease) => entered.open(lease.token) ?? finish)
    const token = await entered
    const second = locks.withLock('r', (lease) => lease.token)
    await queued(locks, 'r', 1)
    finish.open()
    expect((await Promise.all([first, second]))[1]).toBeGreaterThan(token)
  })

  test('a task that outlives its lock acquires afresh', async ({ open }) => {
    const locks = open()
    const later = gate()
    const { token, task } = await locks.withLock('r', (lease) => ({
      token: lease.token,
      task: later.then(() => locks.withLock('r', (again) => again.token)),
    }))
    await locks.withLock('other', () => later.open() ?? task)
    expect(await task).toBeGreaterThan(token)
  })

  test('the lock is released only after running nested calls, which may go on nesting', async ({ open }) => {
    const locks = open()
    let nested
    const outer = await locks.withLock(['a', 'b'], (lease) => {
      nested = locks.withLock('a', async () => {
        await sleep(50)
        return [await open().tryAcquire('a'), await locks.withLock('b', (inner) => inner.token)]
      })
      return lease
    })
    expect(await nested).toEqual([null, outer.tokens.get('b')])
  })

  test('a wait for a turn times out, and can be aborted', async ({ open }) => {
    const locks = open()
    const finish = gate()
    await locks.withLock('r', async () => {
      const first = locks.withLock('r', () => finish)
      expect((await failureOf(locks.withLock('r', () => {}, { waitMs: 30 }))).code).toBe('LOCK_TIMEOUT')
      const signal = AbortSignal.timeout(10)
      expect(await failureOf(locks.withLock('r', () => {}, { signal }))).toBe(signal.reason)
      const last = locks.withLock('r', () => 'served')
      finish.open()
      expect(await Promise.all([first, last])).toEqual([undefined, 'served'])
    })
  })

  test('a loss reaches nested calls, and nothing re-enters a lost lease', async ({ open }) => {
    const locks = open()
    const errors = []
    const revoked = async (lease) => {
      await locks.revoke('r', { token: lease.token, reason: 'test' })
      return (await lossOf(lease)).reason
    }
    const work = async () => {
      errors.push(await failureOf(locks.withLock('r', revoked)))
      errors.push(await failureOf(locks.withLock('r', () => 'ran')))
      return 'outer'
    }
    errors.push(await failureOf(locks.withLock('r', work)))
    expect(errors.map(({ code, completed, result }) => [code, completed, result])).toEqual([
      ['LEASE_LOST', true, 'revoked'],
      ['LEASE_LOST', false, undefined],
      ['LEASE_LOST', true, 'outer'],
    ])
  })

  test('a loss ends the wait for a turn', async ({ open }) => {
    const locks = open({ waitMs: Infinity })
    const work = async (lease) => {
      const finish = gate()
      const hung = failureOf(locks.withLock('r', () => finish))
      const waiting = failureOf(locks.withLock('r', () => {}))
      await locks.revoke('r', { token: lease.token, reason: 'test' })
      const { reason } = await waiting
      return finish.open() ?? hung.then(() => reason)
    }
    expect((await failureOf(locks.withLock('r', work))).result).toBe('revoked')
  })

  test('a refusal loses the lease that met it, and not those around it', async ({ open }) => {
    const locks = open()
    const refused = () => locks.withLock('b', () => Promise.reject(new StaleTokenError('stale', 1)))
    const work = async () => (await failureOf(locks.withLock('a', refused))).code
    expect(await locks.withLock('a', work)).toBe('STALE_TOKEN')
  })

  test('a borrowed resource that is lost during the wait for another gives its reason', async ({ open }) => {
    const locks = open()
    const other = await open().acquire('b')
    const work = async (lease) => {
      const nested = failureOf(locks.withLock(['a', 'b'], () => {}))
      await queued(locks, 'b', 1)
      await locks.revoke('a', { token: lease.token, reason: 'test' })
      await lossOf(lease).then(() => other.release())
      return (await nested).reason
    }
    expect((await failureOf(locks.withLock('a', work))).result).toBe('revoked')
  })

  test("a signal's listener does not inherit the lock of the call that lost it", async ({ open }) => {
    const locks = open()
    const other = await locks.acquire('other', { ttlMs: 200, renew: false })
    const fromListener = gate()
    other.signal.onabort = () => fromListener.open(locks.withLock('r', (lease) => lease.token))
    const token = await locks.withLock('r', (lease) => {
      while (other.remainingMs > 0);
      return lease.token
    })
    expect(await fromListener).toBeGreaterThan(token)
  })

  test("each callback runs in its own caller's async context", async ({ open }) => {
    const locks = open()
    const request = new AsyncLocalStorage()
    const seen = await Promise.all(
      times(5, (i) => request.run(i, () => locks.withLock('r', () => request.getStore()))),
    )
    expect(seen).toEqual([0, 1, 2, 3, 4])
  })
}
