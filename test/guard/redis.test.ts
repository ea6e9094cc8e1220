import { Cluster, Redis } from 'ioredis'
import { afterAll, expect, test } from 'vitest'
import { redisStore } from '../../guard/index.ts'
import { until } from '../support/processes.ts'
import { startRedis } from '../support/redis.ts'
import { startRelay } from '../support/relay.ts'
import { conforms, fence, guardOn, outcome } from './helpers.ts'
import { outageTest, sharedStoreTests } from './shared-store.ts'

const server = await startRedis()
const node = await startRedis(['--cluster-enabled', 'yes', '--cluster-announce-ip', '127.0.0.1'])
await node.call('CLUSTER', 'ADDSLOTSRANGE', 0, 16383)
await until('the Cluster', async () => (await node.call('CLUSTER', 'INFO')).includes('cluster_state:ok'))
const relay = await startRelay(server.port)
const clients = [new Redis(server.url), new Cluster([node.url]), new Redis(relay.port, '127.0.0.1')]
const [redis, cluster, relayed] = clients.map((client) => client.on('error', () => {}))
afterAll(async () => {
  for (const client of clients) client.disconnect()
  await Promise.all([relay.stop(), server.stop(), node.stop()])
})

const storeIn = (prefix, options) => redisStore(redis, { prefix, ...options })
const run = (guard, name, step, work = () => {}) =>
  outcome(guard.run(name, fence(name, step), ({ tx }) => work(tx)))
const data = {
  rollsBack: false,
  read: async (tx, key) => Number(await tx.call('GET', key)) || undefined,
  write: (tx, key, value) =>
    tx.multi([
      ['DEL', key],
      ['SET', key, value],
    ]),
}

conforms('Redis', { createStore: storeIn, data })
conforms('Cluster', { createStore: () => redisStore(cluster), data })
sharedStoreTests(
  storeIn,
  async (prefix) =>
    (await redis.hkeys(`${prefix}:marks`)).filter((field) => field.startsWith('mark:')).length,
)

test('on a Cluster, several resources need one hash tag', async () => {
  expect(await run(guardOn(redisStore(cluster)), ['a', 'b'], 1)).toBe('INVALID_ARGUMENT')
})

test('a stalled turn is superseded after maxTurnMs, and its late write fails', async () => {
  const work = async (tx) => {
    await run(guardOn(storeIn()), 'stall', 2, (tx) => tx.call('SET', 'stall', 'new'))
    await tx.call('SET', 'stall', 'old')
  }
  expect(await run(guardOn(storeIn(), { maxTurnMs: 100 }), 'stall', 1, work)).toBe('OUTCOME_UNKNOWN')
  expect(await redis.get('stall')).toBe('new')
})

test('a command whose reply was lost does not run twice', async () => {
  const work = async (tx) => {
    relay.dropReplies = true
    const reply = tx.call('INCR', 'once')
    await until('the command', () => redis.get('once'))
    relay.dropReplies = false
    relay.cut()
    await reply
  }
  expect(await run(guardOn(redisStore(relayed)), 'once', 1, work)).toBe('OUTCOME_UNKNOWN')
  expect(await redis.get('once')).toBe('1')
})

test('the promise lasts only while Redis keeps its data', async () => {
  const guard = guardOn(storeIn())
  await run(guard, 'flushed', 2)
  await redis.flushall()
  expect(await run(guard, 'flushed', 1)).toBe('ok')
})

outageTest(storeIn, () => server)
