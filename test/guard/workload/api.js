// A guarded API that keeps one set, read and written whole. Arguments: the kind of store, its address, a port.
import express from 'express'
import { createGuard, mysqlStore, postgresStore, redisStore, sqliteStore } from '../../../dist/guard/index.js'
import { freezeIfAsked } from './freeze.js'

const [kind, address, port] = process.argv.slice(2)
const SELECT = 'SELECT items FROM sets'
const UPDATE = 'UPDATE sets SET items = ?'

const KINDS = {
  postgres: async () => ({
    store: postgresStore(new (await import('pg')).Pool({ connectionString: address })),
    read: async (tx) => (await tx.query(SELECT)).rows[0].items,
    write: (tx, items) => tx.query(UPDATE.replace('?', '$1'), [items]),
  }),
  mysql: async () => ({
    store: mysqlStore((await import('mysql2/promise')).createPool(address)),
    read: async (tx) => (await tx.query(SELECT))[0][0].items,
    write: (tx, items) => tx.query(UPDATE, [items]),
  }),
  sqlite: async () => ({
    store: sqliteStore(new (await import('better-sqlite3')).default(address)),
    read: (tx) => tx.prepare(SELECT).get().items,
    write: (tx, items) => tx.prepare(UPDATE).run(items),
  }),
  redis: async () => ({
    store: redisStore(new (await import('ioredis')).Redis(address).on('error', () => {})),
    read: async (tx) => (await tx.call('GET', 'set')) ?? '[]',
    write: (tx, items) => tx.call('SET', 'set', items),
  }),
}

const { store, read, write } = await KINDS[kind]()
express()
  .use(
    express.text({ limit: '10mb' }),
    createGuard({ store, waitMs: 300, maxTurnMs: 600, onError: ({ code }) => console.log(code) }).middleware(
      () => 'set',
    ),
  )
  .get('/', async (_, res) => res.send(await read(res.locals.fence.tx)))
  .put('/', async (req, res) => {
    freezeIfAsked()
    await write(res.locals.fence.tx, req.body)
    res.sendStatus(204)
  })
  .listen(Number(port), '127.0.0.1')
