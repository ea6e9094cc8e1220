import { createRequire, isBuiltin } from 'node:module'
import { join } from 'node:path'
import BetterSqlite from 'better-sqlite3'
import { describe, expect, test } from 'vitest'
import { sqliteStore } from '../../guard/index.ts'
import { scratchFolder } from '../support/processes.ts'
import { conforms, DATA_TABLE, fence, guardOn, sqlData } from './helpers.ts'
import { sharedStoreTests } from './shared-store.ts'

const drivers = [['better-sqlite3', BetterSqlite]]
if (isBuiltin('node:sqlite'))
  drivers.push(['node:sqlite', createRequire(import.meta.url)('node:sqlite').DatabaseSync])

describe.each(drivers)('%s', (_, Database) => {
  let db
  const file = join(scratchFolder(), 'data.db')
  function open() {
    if (!db) {
      db = new Database(file)
      db.exec(`PRAGMA journal_mode = WAL; ${DATA_TABLE}`)
    }
    return new Database(file)
  }
  const storeIn = (table, options) => sqliteStore(open(), { table, ...options })

  conforms('conformance', {
    createStore: storeIn,
    data: sqlData((tx, sql) => tx.prepare(sql)[sql.startsWith('SELECT') ? 'all' : 'run']()),
  })
  sharedStoreTests(storeIn, (table) => db.prepare(`SELECT 1 FROM ${table}`).all().length)

  test('neither a kept statement nor the connection itself can write into a turn', async () => {
    const own = open()
    const guard = guardOn(sqliteStore(own))
    const insert = "INSERT INTO data VALUES ('outside', 1)"
    const [kept] = await guard.run('r', fence('r', 1), ({ tx }) => [tx.prepare(insert)])
    expect(() => kept.run()).toThrow(/turn had ended/)
    await expect(guard.run('r', fence('r', 1), () => own.exec(insert))).rejects.toThrow(/readonly/)
    expect(own.prepare(insert).run().changes).toBe(1)
  })
})
