import { Redis } from 'ioredis'
import { describe, expect } from 'vitest'
import { sleep } from '../../coordinator/helpers.ts'
import {
  connectionsOf,
  expectExit,
  expectPromptHandOffs,
  expectRefusal,
  test,
  tokenOf,
} from '../../redis/fixture.ts'
import { until } from '../../support/processes.ts'
import { startRelay } from '../../support/relay.ts'
import { startSentinel } from '../../support/sentinel.ts'

const TTL_MS = 2000

describe('Sentinel', () => {
  test('a planned failover under load loses no lease and no release', async ({ own, open }) => {
    const group = await own(startSentinel())
    // One sentinel is enough to learn of the others.
    const locks = open(`redis+sentinel://127.0.0.1:${group.sentinels[2].port}/main`)
    const leases = [await locks.acquire('plain'), await locks.acquire('ephemeral', { ephemeral: true })]
    let running = true
    const tokens = []
    const load = [locks, open(group.url)].map(async (worker) => {
      while (running) tokens.push(await tokenOf(worker))
    })
    await until('some load', () => tokens.length > 20)
    const successor = await group.failover()
    await sleep(4000)
    running = false
    await Promise.all(load)
    expect(tokens).toEqual([...new Set(tokens)].sort())
    expect(await successor.call('hexists', 'fencepost:locks', 'r:ephemeral')).toBe(1)
    expect(await Promise.all(leases.map((lease) => lease.release()))).toEqual([true, true])
    expect(await successor.call('hexists', 'fencepost:locks', 'r:ephemeral')).toBe(0)
  })

  test.for(['SIGKILL', 'SIGSTOP'])(
    'after %s of the primary, locks are back within a TTL and two seconds of the promotion',
    async (signal, { own, open, annotate }) => {
      const group = await own(startSentinel())
      const [primary, replica] = group.nodes
      const [locks, other] = [open(group.url, { replicas: 1 }), open(group.url)]
      const live = await locks.acquire('live', { ttlMs: 60_000 })
      const dead = await locks.acquire('r', { ttlMs: TTL_MS, renew: false })
      await other.inspect('r')
      primary.child.kill(signal)
      const next = other.acquire('r', { waitMs: 50_000 })
      await until('the promotion', async () => (await replica.call('role'))[0] === 'master')
      const promotedAt = performance.now()
      expect((await next).token).toBeGreaterThan(dead.token)
      const recoveryMs = performance.now() - promotedAt
      await annotate(`recovered in ${Math.round(recoveryMs)} ms`)
      expect(recoveryMs).toBeLessThan(TTL_MS + 2000)
      await live.renew()
      await expectPromptHandOffs(other, open(group.url), 'afterwards')
    },
  )

  test.for(['SIGKILL', 'SIGSTOP'])(
    '%s of the first sentinel costs no timeout',
    async (signal, { own, open }) => {
      const group = await own(startSentinel())
      group.sentinels[0].child.kill(signal)
      expect((await open(group.url).acquire('r', { waitMs: 1400 })).token).toBeGreaterThan(0)
    },
  )

  test("a caller's client keeps its natMap, and connections do not pile up", async ({ own, open }) => {
    const group = await own(startSentinel())
    const [primary] = group.nodes
    const relay = await own(startRelay(primary.port))
    const locks = open(
      new Redis({
        name: group.name,
        sentinels: group.sentinels.map(({ port }) => ({ host: '127.0.0.1', port })),
        natMap: { [`127.0.0.1:${primary.port}`]: { host: '127.0.0.1', port: relay.port } },
        role: 'slave',
        connectionName: 'mine',
        lazyConnect: true,
      }),
    )
    const counts = async () => [
      await connectionsOf(primary, 'mine'),
      await connectionsOf(group.sentinels[0], 'subscribe'),
    ]
    for (let i = 0; i < 10; i++) {
      await tokenOf(locks)
      relay.cut()
    }
    await until('the cut to reach Redis', async () => (await counts())[0] === 0)
    await tokenOf(locks)
    await until('three connections, and one to a sentinel', async () => String(await counts()) === '3,1')
    await locks.close()
    await until('no connection', async () => String(await counts()) === '0,0')
  })

  test.for(['await locks.close()', ''])(
    'a process ends with everything frozen or dead: "%s"',
    async (ending, { own }) => {
      const { url, nodes, sentinels } = await own(startSentinel())
      const fault = () => {
        for (const { child } of [nodes[0], sentinels[0], sentinels[1]]) child.kill('SIGSTOP')
        return sentinels[2].kill()
      }
      await expectExit(url, fault, ending)
    },
  )

  test('a plain URL or a wrong name is refused', async ({ own, open }) => {
    const group = await own(startSentinel())
    await expectRefusal(open, `redis://127.0.0.1:${group.sentinels[0].port}`, /is a sentinel/)
    await expectRefusal(open, `${group.url}ly`, /no primary named "mainly"/)
  })
})
