// The set workload: three holders and two guard processes, which are frozen and killed, on a store that restarts.
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { setTimeout as sleep } from 'node:timers/promises'
import Sqlite from 'better-sqlite3'
import { expect, onTestFinished } from 'vitest'
import { startMariadb } from '../../support/mariadb.ts'
import { startPostgres } from '../../support/postgres.ts'
import { freePort, scratchFolder, start, stop, until } from '../../support/processes.ts'
import { startRedis } from '../../support/redis.ts'

const SCHEMA = ['CREATE TABLE sets (items text)', "INSERT INTO sets VALUES ('[]')"]

async function withSchema(server) {
  for (const sql of SCHEMA) await server.query(sql)
  return { ...server, items: async () => (await server.query('SELECT items FROM sets'))[0].items }
}

const STORES = {
  postgres: () => startPostgres().then(withSchema),
  mysql: () => startMariadb().then(withSchema),
  async redis() {
    const server = await startRedis(['--appendonly', 'yes', '--appendfsync', 'always'])
    return { ...server, items: () => server.call('GET', 'set') }
  },
  sqlite() {
    const db = new Sqlite(join(scratchFolder(), 'set.db')).exec('PRAGMA journal_mode = WAL')
    const query = (sql) => db.prepare(sql)[sql.startsWith('SELECT') ? 'all' : 'run']()
    return withSchema({ url: db.name, query, restart() {}, stop: () => db.close() })
  },
}

export async function expectNoLostUpdate(kind, rounds) {
  const [store, redis, ...ports] = await Promise.all([STORES[kind](), startRedis(), freePort(), freePort()])
  const lines = []
  const acknowledged = () => lines.filter((line) => line !== 'stale')
  const node = (file, ...args) => {
    const child = start(process.execPath, [join(import.meta.dirname, file), ...args])
    createInterface(child.stdout).on('line', (line) => lines.push(line))
    return child
  }
  const startApi = (i) => node('api.js', kind, store.url, ports[i])
  const startHolder = () => node('holder.js', redis.url, ...ports.map((port) => `http://127.0.0.1:${port}`))
  const apis = [0, 1].map(startApi)
  const holders = [0, 1, 2].map(startHolder)
  const stopAll = () => Promise.all([...holders, ...apis].map((child) => stop(child)))
  onTestFinished(() => stopAll().then(() => Promise.all([store.stop(), redis.stop()])))

  async function progress() {
    const before = acknowledged().length
    await until('progress', () => acknowledged().length >= before + 3)
  }
  async function freeze(child) {
    child.kill('SIGSTOP')
    await sleep(800)
    child.kill('SIGCONT')
  }
  for (let round = 0; round < rounds; round++) {
    const [a, h] = [round % 2, round % 3]
    await progress()
    await Promise.all([freeze(apis[a]), freeze(holders[h])])
    await progress()
    await Promise.all([stop(apis[a]), stop(holders[h])])
    apis[a] = startApi(a)
    holders[h] = startHolder()
    await progress()
    await store.restart()
  }
  await progress()
  await until('a stale write to be refused', () => lines.includes('stale'))
  await stopAll()

  const kept = new Set(JSON.parse(await store.items()))
  expect(acknowledged().filter((item) => !kept.has(item))).toEqual([])
  return acknowledged().length
}
