// Each kind of store: `open(name)` gives one, with a way to fill it with marks faster than requests could.
import { join } from 'node:path'
import Sqlite from 'better-sqlite3'
import { Redis } from 'ioredis'
import mysql from 'mysql2/promise'
import pg from 'pg'
import { tsImport } from 'tsx/esm/api'
import { memoryStore, mysqlStore, postgresStore, redisStore, sqliteStore } from '../../dist/guard/index.js'

export const support = (name) => tsImport(`../../test/support/${name}.ts`, import.meta.url)

const MARK = '1798891200000001:1798891200000001:Vq3x9TkA1b2c.7'
const insert = (table, names) =>
  `INSERT INTO ${table} (resource, mark, keep_until) VALUES ${names.map((name) => `('${name}', '${MARK}', 9e15)`)}`

const pooled = (server, pool, storeOn) => ({
  open: (table) => ({ store: storeOn(pool, { table }), fill: (names) => pool.query(insert(table, names)) }),
  stop: () => pool.end().then(server.stop),
})

export const STORES = {
  memory: () => ({ open: () => ({ store: memoryStore({ maxMarks: 4_000_000 }) }), stop() {} }),
  async postgres() {
    const server = await (await support('postgres')).startPostgres()
    return pooled(server, new pg.Pool({ connectionString: server.url }), postgresStore)
  },
  async mysql() {
    // Room for the larger table, and a log that the filling does not wrap every second.
    const settings = ['--innodb-buffer-pool-size=512M', '--innodb-log-file-size=256M']
    const server = await (await support('mariadb')).startMariadb(settings)
    return pooled(server, mysql.createPool(server.url), mysqlStore)
  },
  async sqlite() {
    const db = new Sqlite(join((await support('processes')).scratchFolder(), 'marks.db'))
    db.exec('PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL')
    return {
      open: (table) => ({
        store: sqliteStore(db, { table }),
        fill: (names) => db.exec(insert(table, names)),
      }),
      stop: () => db.close(),
    }
  },
  async redis() {
    const server = await (await support('redis')).startRedis()
    const redis = new Redis(server.url)
    const open = (prefix) => ({
      store: redisStore(redis, { prefix }),
      async fill(names) {
        await redis.hset(
          `${prefix}:marks`,
          names.flatMap((name) => [`mark:${name}`, MARK]),
        )
        await redis.zadd(
          `${prefix}:marks:used`,
          names.flatMap((name) => [Date.now(), name]),
        )
      },
    })
    return { open, stop: () => redis.quit().then(server.stop) }
  },
}
