// A store that stops answering without closing anything, as behind a firewall that drops packets.
import { setTimeout as sleep } from 'node:timers/promises'
import express from 'express'
import { Redis } from 'ioredis'
import pg from 'pg'
import { afterAll, expect, onTestFinished, test } from 'vitest'
import { postgresStore, redisStore } from '../../guard/index.ts'
import { pause } from '../coordinator/helpers.ts'
import { startPostgres } from '../support/postgres.ts'
import { until } from '../support/processes.ts'
import { startRedis } from '../support/redis.ts'
import { startRelay } from '../support/relay.ts'
import { BASE, fence, guardOn, latch, listen, outcome } from './helpers.ts'

const [postgres, redis] = await Promise.all([startPostgres(), startRedis()])
afterAll(() => Promise.all([postgres.stop(), redis.stop()]))

const NAMES = ['a', 'b', 'c', 'd', 'e']
const FAULTS = ['silent', 'dropReplies']
let step = 0

async function relayTo(server) {
  const relay = await startRelay(server.port)
  onTestFinished(relay.stop)
  return relay
}

/** Nobody resets the connections afterwards: the guard and the driver must get over them. */
async function expectRefusalsThenRecovery(store, relay, fault, isIdle) {
  const handled = []
  const guarded = guardOn(store, { waitMs: 200 }).middleware((req) => req.params.name)
  const url = await listen(
    express().put('/:name', guarded, (_, res) => {
      handled.push(res.locals.fence.token)
      res.sendStatus(204)
    }),
  )
  const send = (name) => fetch(`${url}/${name}`, { method: 'PUT', headers: fence(name, ++step) })
  const sendAll = () => Promise.all(NAMES.map(send))
  const allSucceed = async () => (await sendAll()).every(({ status }) => status === 204)
  await until('the store', allSucceed)
  await until('a quiet moment', isIdle)

  relay[fault] = true
  const tokens = NAMES.map((_, index) => BASE + step + index + 1)
  for (const { status, headers } of await sendAll()) {
    expect([status, headers.get('Fencing-Error'), headers.has('Retry-After')]).toEqual([
      503,
      'STORE_UNAVAILABLE',
      true,
    ])
  }
  relay[fault] = false

  // Well within maxTurnMs, so no abandoned request can have kept its turn.
  await until('the recovery', allSucceed)
  await until('nothing to be left over', isIdle)
  expect(handled.filter((token) => tokens.includes(token))).toEqual([])
}

test.each(FAULTS)(
  'PostgreSQL, %s: 503, no handler runs, it recovers, and no connection leaks',
  async (fault) => {
    const relay = await relayTo(postgres)
    const connectionString = postgres.url.replace(postgres.port, relay.port)
    const pool = new pg.Pool({ connectionString, max: 3, connectionTimeoutMillis: 1500 })
    const backends = () =>
      postgres.query(
        "SELECT state FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()",
      )
    await expectRefusalsThenRecovery(postgresStore(pool), relay, fault, async () => {
      const states = (await backends()).map(({ state }) => state)
      const turns = await postgres.query('SELECT FROM fencepost_marks_turns')
      // The guard has two connections of its own, and takes none from the pool.
      return (
        states.length <= 2 &&
        states.every((state) => state === 'idle') &&
        pool.totalCount + turns.length === 0
      )
    })
    await pool.end()
  },
)

test.each(FAULTS)('Redis, %s: 503, no handler runs, it recovers, and no turn is left', async (fault) => {
  const relay = await relayTo(redis)
  const client = new Redis(relay.port, '127.0.0.1', { socketTimeout: 1500 }).on('error', () => {})
  onTestFinished(() => client.disconnect())
  await expectRefusalsThenRecovery(redisStore(client), relay, fault, async () => {
    const fields = await redis.call('HKEYS', 'fencepost-guard:marks')
    return !fields.some((field) => field.startsWith('turn:'))
  })
})

test('a pause of the guard is not taken for the silence of its store', async () => {
  const relay = await relayTo(postgres)
  const errors = []
  const guard = guardOn(STORES.PostgreSQL(relay.port), {
    onError: (error) => errors.push(error),
  })
  await guard.run('paused', fence('paused', 1), () => {})
  relay.delayMs = 100
  const running = guard.run('paused', fence('paused', 2), () => {})
  await sleep(50)
  pause(5200)
  expect([await outcome(running), errors]).toEqual(['ok', []])
})

const STORES = {
  PostgreSQL(port) {
    const pool = new pg.Pool({ connectionString: postgres.url.replace(postgres.port, port) })
    onTestFinished(() => pool.end())
    return postgresStore(pool)
  },
  async Redis(port) {
    const client = new Redis(port, '127.0.0.1').on('error', () => {})
    onTestFinished(() => client.disconnect())
    await client.ping()
    return redisStore(client)
  },
}

test.each([
  ['PostgreSQL', postgres],
  ['Redis', redis],
])('%s: a turn that began as an outage ended is freed when its guard vanishes', async (name, server) => {
  const relay = await relayTo(server)
  const guard = guardOn(await STORES[name](relay.port), { waitMs: 20_000 })
  const [started, finish] = [latch(), latch()]
  onTestFinished(finish.open)

  // The outage costs the guard only its first connection, which is its sign of life.
  relay.silent = true
  const work = () => {
    started.open()
    return finish
  }
  guard.run('vanished', fence('vanished', 1), work).catch(() => {})
  await sleep(300)
  relay.silent = false
  relay.cut()
  await started

  relay.silent = true
  relay.cut()
  const successor = guardOn(await STORES[name](server.port), { waitMs: 10_000 })
  expect(await outcome(successor.run('vanished', fence('vanished', 2), () => {}))).toBe('ok')
})
