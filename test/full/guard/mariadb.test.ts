import { join } from 'node:path'
import createKnex from 'knex'
import mysql from 'mysql2/promise'
import { afterAll, expect, onTestFinished, test } from 'vitest'
import { mysqlStore } from '../../../guard/index.ts'
import { conforms, DATA_TABLE, fence, guardOn, outcome, sqlData } from '../../guard/helpers.ts'
import { outageTest, sharedStoreTests } from '../../guard/shared-store.ts'
import { startMariadb } from '../../support/mariadb.ts'
import { start, stop, until } from '../../support/processes.ts'

const server = await startMariadb()
const pool = mysql.createPool(server.url)
const knex = createKnex({ client: 'mysql2', connection: server.url, log: { warn() {} } })
await server.query(DATA_TABLE)
afterAll(() => Promise.allSettled([pool.end(), knex.destroy()]).then(server.stop))

const storeIn = (table, options) => mysqlStore(pool, { table, ...options })
const knexRows = async (trx, text) => (await trx.raw(text))[0]

conforms('mysql2', { createStore: storeIn, data: sqlData(async (tx, text) => (await tx.query(text))[0]) })
conforms('Knex', {
  createStore: () => mysqlStore({ transaction: (work) => knex.transaction(work), query: knexRows }),
  data: sqlData(knexRows),
})
sharedStoreTests(storeIn, async (table) => (await server.query(`SELECT 1 FROM ${table}`)).length)

test('an implicit commit is noticed, and later writes do not autocommit', async () => {
  const work = async ({ tx }) => {
    await tx.query('CREATE TABLE implicit (id integer)')
    await tx.query('INSERT INTO implicit VALUES (1)')
  }
  expect(await outcome(guardOn(storeIn()).run('ddl', fence('ddl', 1), work))).toBe('OUTCOME_UNKNOWN')
  expect(await server.query('SELECT * FROM implicit')).toEqual([])
})

test('a connection goes back to the pool with its own settings', async () => {
  const single = mysql.createPool({ uri: server.url, connectionLimit: 1 })
  const settings = async () =>
    (await single.query('SELECT @@autocommit, @@wait_timeout, @@innodb_lock_wait_timeout'))[0]
  const before = await settings()
  const guard = guardOn(mysqlStore(single))
  for (const step of [2, 1]) await outcome(guard.run('settings', fence('settings', step), () => {}))
  expect(await settings().finally(() => single.end())).toEqual(before)
})

test('the database takes the lock from a frozen guard, whose late write fails', async () => {
  const args = [join(import.meta.dirname, 'frozen-guard.js'), server.url, fence('frozen', 1)['Fencing-Token']]
  const frozen = start(process.execPath, args)
  onTestFinished(() => stop(frozen))
  await until('the freeze', () => frozen.output.includes('freezing'))

  const successor = guardOn(storeIn(), { waitMs: 30_000 })
  await successor.run('frozen', fence('frozen', 2), ({ tx }) =>
    tx.query("INSERT INTO data VALUES ('frozen new', 1)"),
  )
  await until('the frozen guard to finish', () => !frozen.kill('SIGCONT') && frozen.stdout.closed)

  expect(frozen.output).toMatch(/^freezing\nwrite failed\n(TURN_EXPIRED|OUTCOME_UNKNOWN)\n$/)
  expect(await server.query("SELECT k FROM data WHERE k LIKE 'frozen%'")).toEqual([{ k: 'frozen new' }])
})

outageTest(storeIn, () => server)
