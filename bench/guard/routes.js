// The same Express routes with and without the guard, under wrk. Every request brings a new lease.
import { execFile } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { promisify } from 'node:util'
import express from 'express'
import pg from 'pg'
import { createGuard, memoryStore, postgresStore } from '../../dist/guard/index.js'
import { support } from './stores.js'

const UPDATE = 'UPDATE stock SET count = count + 1 WHERE sku = $1'

/** `settings` are PostgreSQL's. */
export async function startRoutes(settings) {
  const wrk = (await support('programs')).program('wrk')
  const postgres = await (await support('postgres')).startPostgres(settings)
  const pool = new pg.Pool({ connectionString: postgres.url })
  await pool.query(
    'CREATE TABLE stock (sku int PRIMARY KEY, count int); INSERT INTO stock SELECT generate_series(0, 9999), 0',
  )
  const guarded = (store) => createGuard({ store }).middleware((req) => `stock:${req.params.sku}`)
  const answer = (_, res) => res.json({ count: 1 })
  const handlers = {
    bare: [answer],
    memory: [guarded(memoryStore()), answer],
    transaction: [
      async (req, res) => {
        const client = await pool.connect()
        await client.query('BEGIN')
        await client.query(UPDATE, [req.params.sku])
        await client.query('COMMIT')
        client.release()
        answer(req, res)
      },
    ],
    postgres: [
      guarded(postgresStore(pool)),
      (req, res) => res.locals.fence.tx.query(UPDATE, [req.params.sku]).then(() => answer(req, res)),
    ],
  }
  const servers = {}
  for (const [name, chain] of Object.entries(handlers)) {
    servers[name] = express().put('/:sku', chain).listen(0, '127.0.0.1')
    await once(servers[name], 'listening')
  }
  return {
    async rate(name) {
      const url = `http://127.0.0.1:${servers[name].address().port}`
      const args = [
        '-t1',
        '-c32',
        '-d1s',
        '-s',
        join(import.meta.dirname, 'request.lua'),
        url,
        `${Date.now()}000`,
      ]
      const { stdout } = await promisify(execFile)(wrk, args)
      if (stdout.includes('Non-2xx')) throw new Error(`${name} refused requests:\n${stdout}`)
      return Number(/Requests\/sec:\s*(\S+)/.exec(stdout)[1])
    },
    async stop() {
      for (const server of Object.values(servers)) server.close()
      await (await support('processes')).until('the last requests', () => pool.idleCount === pool.totalCount)
      await pool.end()
      await postgres.stop()
    },
  }
}
