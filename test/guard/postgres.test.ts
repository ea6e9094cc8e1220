import { sql } from 'drizzle-orm'
import { drizzle } from 'drizzle-orm/node-postgres'
import createKnex from 'knex'
import pg from 'pg'
import { afterAll, expect, test } from 'vitest'
import { marksDdl, postgresStore } from '../../guard/index.ts'
import { startPostgres } from '../support/postgres.ts'
import { until } from '../support/processes.ts'
import { conforms, DATA_TABLE, fence, guardOn, latch, outcome, sqlData } from './helpers.ts'
import { outageTest, sharedStoreTests } from './shared-store.ts'

const server = await startPostgres()
const pool = new pg.Pool({ connectionString: server.url, max: 6 })
const knex = createKnex({ client: 'pg', connection: server.url, log: { warn() {} } })
await server.query(DATA_TABLE)
afterAll(() => Promise.all([pool.end(), knex.destroy()]).then(server.stop))

const storeIn = (table, options) => postgresStore(pool, { table, ...options })
const knexRows = async (trx, text) => (await trx.raw(text)).rows
const guard = guardOn(storeIn())
const run = (name, step, work = () => {}, by = guard) =>
  outcome(by.run(name, fence(name, step), ({ tx }) => work(tx)))
const insert = (tx, key) => tx.query('INSERT INTO data VALUES ($1, 1)', [key])
const has = async (key) => (await server.query('SELECT FROM data WHERE k = $1', [key])).length === 1

conforms('pg', { createStore: storeIn, data: sqlData(async (tx, text) => (await tx.query(text)).rows) })
conforms('Drizzle', {
  createStore: () => postgresStore(pool, { wrap: (client) => drizzle(client) }),
  data: sqlData(async (tx, text) => (await tx.execute(sql.raw(text))).rows),
})
conforms('Knex', {
  createStore: () => postgresStore({ transaction: (work) => knex.transaction(work), query: knexRows }),
  data: sqlData(knexRows),
})
sharedStoreTests(storeIn, async (table) => (await server.query(`SELECT FROM ${table}`)).length)

test('a swallowed error is no success, and the mark outlives it', async () => {
  const work = (tx) => insert(tx, 'swallowed').then(() => tx.query('SELECT 1 / 0').catch(() => {}))
  expect(await run('swallowed', 2, work)).toBe('TRANSACTION_ABORTED')
  expect([await has('swallowed'), await run('swallowed', 1)]).toEqual([false, 'STALE_TOKEN'])
})

test("a handler's own COMMIT is refused, or else noticed", async () => {
  expect(await run('own', 1, (tx) => tx.query('commit'))).toBe('INVALID_ARGUMENT')
  expect(await run('own', 2, (tx) => tx.query('SELECT 1; COMMIT').then(() => insert(tx, 'own')))).toBe(
    'OUTCOME_UNKNOWN',
  )
  expect([await has('own'), await run('own', 1)]).toEqual([false, 'STALE_TOKEN'])
})

test('a hot name does not drain the pool', async () => {
  const finish = latch()
  const hot = Array.from({ length: 30 }, () => run('hot', 1, () => finish))
  expect(await run('cold', 1)).toBe('ok')
  finish.open()
  expect(new Set(await Promise.all(hot))).toEqual(new Set(['ok']))
})

test('work is rolled back at maxTurnMs, even in the middle of a statement', async () => {
  const work = (tx) =>
    insert(tx, 'overdue').then(() => tx.query('SELECT 1').then(() => tx.query('SELECT pg_sleep(60)')))
  expect(await run('overdue', 1, work, guardOn(storeIn(), { maxTurnMs: 300 }))).toMatch(/TURN_EXPIRED|57014/)
  expect([await run('overdue', 2), await has('overdue')]).toEqual(['ok', false])
})

test('the database takes the lock from a frozen guard, whose late write fails', async () => {
  const work = (tx) => {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1000)
    return insert(tx, 'frozen')
  }
  expect(await run('frozen', 1, work, guardOn(storeIn(), { maxTurnMs: 200 }))).not.toBe('ok')
  await until('the timeout', () => server.child.output.includes('idle-in-transaction timeout'))
  expect(await has('frozen')).toBe(false)
})

test('a request that waited for a pruning sees its floor', async () => {
  const racer = guardOn(storeIn('floor_race'))
  await run('r', 2, undefined, racer)
  const pruner = await pool.connect()
  await pruner.query(
    `BEGIN; UPDATE floor_race_meta SET floor = (SELECT split_part(mark, ':', 1) FROM floor_race); DELETE FROM floor_race`,
  )
  const stale = run('r', 1, undefined, racer)
  await until('the wait', async () => (await server.query('SELECT FROM pg_locks WHERE NOT granted')).length)
  await pruner.query('COMMIT').finally(() => pruner.release())
  expect(await stale).toBe('STALE_TOKEN')
})

test("the work runs under the database's lock_timeout, and under a statement_timeout", async () => {
  const show =
    "SELECT current_setting('lock_timeout') AS lock, current_setting('statement_timeout') AS statement"
  const { rows } = await guard.run('limits', fence('limits', 1), ({ tx }) => tx.query(show))
  expect(rows).toEqual([{ lock: '0', statement: '1min' }])
  expect((await pool.query(show)).rows).toEqual([{ lock: '0', statement: '0' }])
})

test('a role that can create nothing works on tables from a migration', async () => {
  for (const statement of marksDdl('postgres', 'migrated')) await server.query(statement)
  await server.query(
    'CREATE ROLE api LOGIN; GRANT SELECT, INSERT, UPDATE, DELETE ON migrated, migrated_meta TO api',
  )
  const limited = new pg.Pool({ connectionString: server.url.replace('postgres@', 'api@') })
  const by = guardOn(postgresStore(limited, { table: 'migrated' }))
  const outcomes = [await run('r', 2, undefined, by), await run('r', 1, undefined, by)]
  await limited.end()
  expect(outcomes).toEqual(['ok', 'STALE_TOKEN'])
})

outageTest(storeIn, () => server)
