import { Cluster } from 'ioredis'
import { describe, expect } from 'vitest'
import { freed, listAll, sleep, times } from '../../coordinator/helpers.ts'
import {
  connectionsOf,
  expectExit,
  expectPromptHandOffs,
  expectRefusal,
  test,
  tokenOf,
} from '../../redis/fixture.ts'
import { startCluster } from '../../support/cluster.ts'
import { until } from '../../support/processes.ts'
import { startRelay } from '../../support/relay.ts'

const NAMES = times(60, (i) => `stock:${i}`)

/** Where a resource that is held now is stored. */
async function placeOf(cluster, resource) {
  for (const node of await cluster.primaries()) {
    for (const key of await node.call('keys', '*')) {
      if (await node.call('hexists', key, `r:${resource}`)) {
        return { node, slot: await node.call('cluster', 'keyslot', key) }
      }
    }
  }
}

describe('Cluster', () => {
  test('names spread evenly, on three connections a node, and wake-ups stay on one', async ({
    own,
    open,
  }) => {
    const cluster = await own(startCluster({ replicas: false }))
    const seeds = [`redis://127.0.0.1:${cluster.nodes[0].port}`]
    const locks = open(new Cluster(seeds, { lazyConnect: true, redisOptions: { connectionName: 'mine' } }))
    await Promise.all(times(3000, (i) => locks.acquire(`order:${i}`)))
    for (const node of cluster.nodes) {
      const sizes = await Promise.all((await node.call('keys', '*')).map((key) => node.call('hlen', key)))
      expect(Math.abs(sizes.reduce((a, b) => a + b) - 1000)).toBeLessThan(150)
      await until('three connections', async () => (await connectionsOf(node, 'mine')) === 3)
    }
    await expectPromptHandOffs(locks, open(cluster.url))
    for (const node of cluster.nodes) {
      expect(await node.call('cluster', 'info')).not.toContain('publish')
      await expectRefusal(open, node.url, /is part of a Cluster/)
    }
  })

  test('resharding under load keeps leases, exclusion and rising tokens', async ({ own, open }) => {
    const cluster = await own(startCluster({ replicas: false }))
    const locks = open(cluster.url)
    const held = await locks.acquire(NAMES.map((name) => `held:${name}`))
    const last = new Map()
    const busy = new Set()
    let running = true
    const work = async ({ tokens }) => {
      for (const [name, token] of tokens) {
        expect([busy.has(name), token > (last.get(name) ?? 0)]).toEqual([false, true])
        busy.add(name)
        last.set(name, token)
      }
      await sleep(2)
      for (const name of tokens.keys()) busy.delete(name)
    }
    const load = [locks, locks, open(cluster.url), open(cluster.url)].map(async (worker, seed) => {
      for (let i = seed; running; i++) await worker.withLock([NAMES[i % 20], NAMES[(i * 7 + 1) % 20]], work)
    })
    for (const [i, node] of cluster.nodes.entries()) {
      for (const key of await node.call('keys', '*')) {
        const finish = await cluster.beginMove(
          await node.call('cluster', 'keyslot', key),
          cluster.nodes[(i + 1) % 3],
        )
        await sleep(50)
        await finish()
      }
    }
    running = false
    await Promise.all(load)
    expect([last.size, await held.release(), await listAll(locks)]).toEqual([20, true, []])
  })

  test('a half-migrated slot works, and so do wake-ups once it has moved', async ({ own, open }) => {
    const cluster = await own(startCluster({ replicas: false }))
    const [first, second] = [open(cluster.url), open(cluster.url)]
    await tokenOf(second)
    const lease = await first.acquire('r')
    const { node, slot } = await placeOf(cluster, 'r')
    const finish = await cluster.beginMove(
      slot,
      cluster.nodes.find((other) => other !== node),
    )
    await lease.renew()
    expect([await open(cluster.url).tryAcquire('r'), await lease.release()]).toEqual([null, true])
    await expectPromptHandOffs(first, second)
    await finish()
    // Until the polling that an ASK brings has ended.
    await sleep(1100)
    await expectPromptHandOffs(first, second)
  })

  test('WAIT follows a grant through ASK and MOVED', async ({ own, open }) => {
    const cluster = await own(startCluster({ nodeTimeoutMs: 5000 }))
    const locks = open(cluster.url, { replicas: 1 })
    const { node, slot } = await locks.withLock('r', () => placeOf(cluster, 'r'))
    const target = (await cluster.primaries()).find((other) => other !== node)
    const replica = await cluster.replicaOf(target)
    const finish = await cluster.beginMove(slot, target)
    replica.child.kill('SIGSTOP')
    await expect(locks.acquire('r')).rejects.toThrow(/Only 0 of the 1/)
    await freed(locks, 'r')
    // Valkey ends a move only once the replica has heard of it.
    replica.child.kill('SIGCONT')
    await finish()
    replica.child.kill('SIGSTOP')
    await expect(locks.acquire('r')).rejects.toThrow(/Only 0 of the 1/)
    replica.child.kill('SIGCONT')
    expect(await tokenOf(locks)).toBeGreaterThan(0)
  })

  test('a planned failover loses no lease', async ({ own, open }) => {
    const cluster = await own(startCluster())
    const locks = open(cluster.url)
    const lease = await locks.acquire(['r', ...NAMES], { ephemeral: true })
    await cluster.failover((await placeOf(cluster, 'r')).node)
    await sleep(3000)
    expect([lease.signal.aborted, await lease.release()]).toEqual([false, true])
    await expectPromptHandOffs(locks, open(cluster.url))
  })

  test.for(['SIGKILL', 'SIGSTOP'])(
    'after %s of a primary, locks are back within a TTL and two seconds of the promotion',
    async (signal, { own, open, annotate }) => {
      const cluster = await own(startCluster())
      const dead = await open(cluster.url, { replicas: 1 }).acquire('r', { ttlMs: 2000, renew: false })
      const locks = open(cluster.url)
      await locks.inspect('r')
      const { node } = await placeOf(cluster, 'r')
      const replica = await cluster.replicaOf(node)
      node.child.kill(signal)
      const next = locks.acquire('r', { waitMs: 50_000 })
      await until('the promotion', async () => (await replica.call('role'))[0] === 'master')
      const promotedAt = performance.now()
      expect((await next).token).toBeGreaterThan(dead.token)
      const recoveryMs = performance.now() - promotedAt
      await annotate(`recovered in ${Math.round(recoveryMs)} ms`)
      expect(recoveryMs).toBeLessThan(4000)
    },
  )

  test("a caller's client works with keyPrefix, natMap, scaleReads and dnsLookup", async ({ own, open }) => {
    const cluster = await own(startCluster({ replicas: false }))
    const relays = await Promise.all(cluster.nodes.map(({ port }) => own(startRelay(port))))
    const mapped = cluster.nodes.map(({ port }, i) => [
      `127.0.0.1:${port}`,
      { host: '127.0.0.1', port: relays[i].port },
    ])
    const client = new Cluster([{ host: 'localhost', port: relays[0].port }], {
      keyPrefix: 'app:',
      natMap: Object.fromEntries(mapped),
      scaleReads: 'all',
      enableAutoPipelining: true,
      dnsLookup: (_host, done) => done(null, '127.0.0.1'),
    })
    await own({ stop: () => client.disconnect() })
    await client.set('data', 'kept')
    const locks = open(client)
    await expectPromptHandOffs(locks, open(cluster.url, { prefix: 'app:fencepost' }))
    for (const relay of relays) relay.delayMs = 100
    expect((await locks.acquire('r', { ttlMs: 10_000 })).remainingMs).toBeLessThan(9750)
    await locks.close()
    expect(await client.get('data')).toBe('kept')
  })

  test('a process ends after close() with every node frozen', async ({ own }) => {
    const { url, nodes } = await own(startCluster({ replicas: false }))
    await expectExit(url, () => nodes.map(({ child }) => child.kill('SIGSTOP')), 'await locks.close()')
  })
})
