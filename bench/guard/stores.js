// Each store, with a way to fill it with marks faster than requests could.
import { join } from 'node:path'
import Sqlite from 'better-sqlite3'
import { Redis } from 'ioredis'
import mysql from 'mysql2/promise'
import pg from 'pg'
import { tsImport } from 'tsx/esm/api'
import { memoryStore, mysqlStore, postgresStore, redisStore, sqliteStore } from '../../dist/guard/index.js'

export const support = (name) => tsImport(`../../test/support/${name}.ts`, import.meta.url)

const MARK = '1798891200000001:1798891200000001:Vq3x9TkA1b2c.7'
const insert = (names) =>
  `INSERT INTO fencepost_marks (resource, mark, keep_until) VALUES ${names.map((name) => `('${name}', '${MARK}', 9e15)`)}`

function pooled(server, pool, store) {
  return { store, fill: (names) => pool.query(insert(names)), stop: () => pool.end().then(server.stop) }
}

export const STORES = {
  memory: () => ({ store: memoryStore({ maxMarks: 4_000_000 }), stop() {} }),
  async postgres() {
    const server = await (await support('postgres')).startPostgres()
    const pool = new pg.Pool({ connectionString: server.url })
    return pooled(server, pool, postgresStore(pool))
  },
  async mysql() {
    const server = await (await support('mariadb')).startMariadb()
    const pool = mysql.createPool(server.url)
    return pooled(server, pool, mysqlStore(pool))
  },
  async sqlite() {
    const db = new Sqlite(join((await support('processes')).scratchFolder(), 'marks.db'))
    db.exec('PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL')
    return { store: sqliteStore(db), fill: (names) => db.exec(insert(names)), stop: () => db.close() }
  },
  async redis() {
    const server = await (await support('redis')).startRedis()
    const redis = new Redis(server.url)
    const fill = async (names) => {
      await redis.hset(
        'fencepost-guard:marks',
        names.flatMap((name) => [`mark:${name}`, MARK]),
      )
      await redis.zadd(
        'fencepost-guard:marks:used',
        names.flatMap((name) => [Date.now(), name]),
      )
    }
    return { store: redisStore(redis), fill, stop: () => redis.quit().then(server.stop) }
  },
}
