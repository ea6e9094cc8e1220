import { invalid } from '../../protocol/errors.ts'
import type { Store } from '../store.ts'
import { connectThrough, isOrm, type Orm } from './orm.ts'
import { type SqlStoreOptions, sqlStore } from './sql.ts'
import { mysql as dialect, type Row } from './sql-dialects.ts'
import type { Connection } from './sql-session.ts'

/** The part of a mysql2/promise Pool that the store uses. */
interface Pool {
  getConnection(): Promise<unknown>
  query: unknown
  execute: unknown
}

type Query = (query: string | { sql: string }, ...rest: unknown[]) => Promise<[unknown, unknown]>

interface Client {
  query: Query
  execute: Query
  release(): void
  destroy(): void
}

// A deadlock or a DDL statement ends a MySQL transaction without a word. With autocommit off, whatever the
// work writes after that waits for a COMMIT, which the lost savepoint prevents.
const RESTORE_AUTOCOMMIT = 'SET autocommit = @fencepost_autocommit'
const WITHOUT_AUTOCOMMIT: Record<string, string[]> = {
  BEGIN: ['SET @fencepost_autocommit = @@autocommit, autocommit = 0', 'BEGIN'],
  COMMIT: ['COMMIT', RESTORE_AUTOCOMMIT],
  ROLLBACK: ['ROLLBACK', RESTORE_AUTOCOMMIT],
}

/** `wrap` is typed with the pool, as ORMs expect, but what it gets has only `query` and `execute`. */
export function mysqlStore<P extends Pool, Tx = Pick<P, 'query' | 'execute'>>(
  pool: P,
  options?: SqlStoreOptions<P, Tx>,
): Store<Tx>
export function mysqlStore<Raw, Tx = Raw>(orm: Orm<Raw>, options?: SqlStoreOptions<Raw, Tx>): Store<Tx>
export function mysqlStore(source: Pool | Orm<object>, options: SqlStoreOptions<object, unknown> = {}) {
  if (isOrm(source)) return sqlStore({ dialect, connect: () => connectThrough(source) }, options)
  if (typeof source?.getConnection !== 'function' || 'promise' in source) {
    throw invalid('pool', "a Pool from 'mysql2/promise', or an ORM's { transaction, query }", source)
  }
  return sqlStore({ dialect, connect: async () => borrow((await source.getConnection()) as Client) }, options)
}

function borrow(client: Client): Connection<object> {
  return {
    async run(statements) {
      const rows: Row[] = []
      for (const sql of statements.flatMap((sql) => WITHOUT_AUTOCOMMIT[sql] ?? sql)) {
        const query = { sql, rowsAsArray: false, nestTables: false }
        const [result] = await client.query(query)
        if (Array.isArray(result)) rows.push(...result)
      }
      return rows
    },
    expose(check) {
      const checked =
        (method: 'query' | 'execute'): Query =>
        async (query, ...rest) => {
          check(typeof query === 'string' ? query : query?.sql)
          return client[method](query, ...rest)
        }
      return { query: checked('query'), execute: checked('execute') }
    },
    release: (isBroken) => (isBroken ? client.destroy() : client.release()),
  }
}
