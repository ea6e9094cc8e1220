import { once } from 'node:events'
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
const clients = []
const own = (client) => clients[clients.push(client.on('error', () => {})) - 1]
const redis = own(new Redis(server.url))
const cluster = own(new Cluster([node.url]))
const relayed = own(new Redis(relay.port, '127.0.0.1'))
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
conforms('Cluster with a keyPrefix', {
  createStore: () => redisStore(own(new Cluster([node.url], { keyPrefix: 'shop:' }))),
  data,
})
sharedStoreTests(
  storeIn,
  async (prefix) =>
    (await redis.hkeys(`${prefix}:marks`)).filter((field) => field.startsWith('mark:')).length,
)

test('on a Cluster, several resources need one hash tag', async () => {
  expect(await run(guardOn(redisStore(cluster)), ['a', 'b'], 1)).toBe('INVALID_ARGUMENT')
})

test("a client's keyPrefix reaches every key of a command, no value, and the store's own keys", async () => {
  const guard = guardOn(redisStore(own(new Redis(server.url, { keyPrefix: 'shop:', db: 1 }))))
  const work = (tx) =>
    tx.multi([
      ['MSET', 'a', 'b', 'b', 'a'],
      ['rename', 'b', 'c'],
      ['ZADD', 'z', 1, 'a'],
      ['ZUNIONSTORE', 'union', 1, 'z', 'WEIGHTS', 2],
    ])
  expect([await run(guard, 'a', 2, work), await run(guard, 'a', 1)]).toEqual(['ok', 'STALE_TOKEN'])

  const plain = own(new Redis(server.url, { db: 1 }))
  const keys = ['a', 'c', 'fencepost-guard:marks', 'fencepost-guard:marks:used', 'union', 'z']
  expect((await plain.keys('*')).sort()).toEqual(keys.map((key) => `shop:${key}`))
  expect(await plain.mget('shop:a', 'shop:c')).toEqual(['b', 'a'])
})

test.each([
  ['shop:', 'untagged'],
  ['{shop}:', ['one', 'two']],
])("on a Cluster, keyPrefix %s counts towards a name's slot", async (keyPrefix, names) => {
  const guard = guardOn(redisStore(own(new Cluster([node.url], { redisOptions: { keyPrefix } }))))
  const [key] = [names].flat()
  expect(await run(guard, names, 1, (tx) => tx.call('SET', key, 'kept'))).toBe('ok')
  expect(await cluster.get(keyPrefix + key)).toBe('kept')
})

test('a turn outlives its connection, because its work may run on', async () => {
  const client = own(new Redis(server.url))
  let successor
  const work = async () => {
    client.disconnect()
    await once(client, 'end')
    successor = await run(guardOn(storeIn(), { waitMs: 200 }), 'cut', 2)
    await client.connect()
  }
  expect([await run(guardOn(redisStore(client)), 'cut', 1, work), successor]).toEqual(['ok', 'TURN_TIMEOUT'])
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
