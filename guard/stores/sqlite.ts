// SQLite has one writer per database, and a connection has one transaction, so all resources share a turn.
import { setTimeout as sleep } from 'node:timers/promises'
import { invalid } from '../../protocol/errors.ts'
import { queuesOf } from '../queues.ts'
import type { Store } from '../store.ts'
import { type SqlStoreOptions, sqlStore } from './sql.ts'
import { sqlite as dialect, type Limits, type Row } from './sql-dialects.ts'
import type { Connection } from './sql-session.ts'

/** The part of a better-sqlite3 Database, or of node:sqlite's DatabaseSync, that the store uses. */
interface Db {
  prepare(sql: string): { all(): unknown[] }
  exec(sql: string): unknown
  inTransaction?: boolean
  isTransaction?: boolean
}

const WRITER = 'the SQLite database'
const POLL_MS = 4

/** `wrap` is typed with the database, as ORMs expect, but what it gets has only `prepare` and `exec`. */
export function sqliteStore<D extends Db, Tx = Pick<D, 'prepare' | 'exec'>>(
  db: D,
  options?: SqlStoreOptions<D, Tx>,
): Store<Tx>
export function sqliteStore(db: Db, options: SqlStoreOptions<object, unknown> = {}) {
  if (typeof db?.prepare !== 'function' || typeof db.exec !== 'function') {
    throw invalid('db', 'a better-sqlite3 Database or a node:sqlite DatabaseSync', db)
  }
  return sqlStore({ dialect, connect: (limits) => borrow(db, limits) }, options)
}

async function borrow(db: Db, { waitMs }: Limits): Promise<Connection<object>> {
  const queues = queuesOf(db)
  const deadline = performance.now() + waitMs
  await queues.take(WRITER, 'another request', deadline)
  const inTransaction = () => db.inTransaction ?? db.isTransaction ?? true
  let isOurs = false

  /**
   * A write made on `db` itself during a turn would join the turn's transaction, and be undone with it
   * after it was acknowledged. So between our own calls the connection refuses to write.
   */
  function writable<T>(call: () => T): T {
    db.exec('PRAGMA query_only = OFF')
    try {
      return call()
    } finally {
      if (isOurs) db.exec('PRAGMA query_only = ON')
    }
  }

  /** better-sqlite3 refuses to give the rows of a statement that has none. */
  function rowsOf(sql: string): unknown[] {
    if (/^SELECT| RETURNING /.test(sql)) return db.prepare(sql).all()
    db.exec(sql)
    return []
  }

  /** Polls, because SQLite's own wait for another process would block the event loop. */
  async function whenFree(sql: string, deadline: number): Promise<void> {
    const [{ timeout }] = db.prepare('PRAGMA busy_timeout').all() as Row[]
    for (;;) {
      try {
        db.exec('PRAGMA busy_timeout = 0')
        return writable(() => {
          db.exec(sql)
          isOurs = sql !== 'COMMIT'
        })
      } catch (error) {
        if (!dialect.isLockTimeout(error as Error) || performance.now() > deadline) throw error
      } finally {
        db.exec(`PRAGMA busy_timeout = ${timeout}`)
      }
      await sleep(Math.random() * POLL_MS)
    }
  }

  return {
    async run(statements) {
      if (statements[0].startsWith('BEGIN')) await whenFree(statements[0], deadline)
      const rows = writable(() =>
        statements.filter((sql) => !/^(BEGIN|COMMIT|ROLLBACK$)/.test(sql)).flatMap(rowsOf),
      )
      if (statements.includes('COMMIT')) await whenFree('COMMIT', performance.now() + waitMs)
      return rows as Row[]
    },
    expose: (check) => exposeDb(db, check, writable),
    inTransaction,
    release() {
      try {
        if (isOurs) db.exec(`PRAGMA query_only = OFF; ${inTransaction() ? 'ROLLBACK' : ''}`)
      } catch {
        // The database was closed, which rolled back too.
      }
      isOurs = false
      queues.pass(WRITER)
    },
  }
}

/** A prepared statement outlives the call that made it, so each of its methods is checked as well. */
function exposeDb(db: Db, check: (sql?: string) => void, writable: <T>(call: () => T) => T): object {
  function prepare(sql: string) {
    check(sql)
    const checked: object = new Proxy(db.prepare(sql), {
      get(statement, key) {
        const member = Reflect.get(statement, key)
        if (typeof member !== 'function') return member
        return (...args: unknown[]) => {
          check()
          const call = () => member.apply(statement, args)
          // An iterator runs its statement lazily, perhaps after the turn.
          const result = writable(key === 'iterate' ? () => [...call()].values() : call)
          return result === statement ? checked : result
        }
      },
    })
    return checked
  }
  return {
    prepare,
    exec(sql: string) {
      check(sql)
      writable(() => db.exec(sql))
      return this
    },
  }
}
