import { invalid } from '../../protocol/errors.ts'
import type { Store } from '../store.ts'
import { connectThrough, isOrm, type Orm } from './orm.ts'
import { type SqlStoreOptions, sqlStore } from './sql.ts'
import { postgres as dialect, type Row } from './sql-dialects.ts'
import type { Connection } from './sql-session.ts'

/** The part of a pg Pool that the store uses. */
interface Pool {
  connect(): Promise<unknown>
  query: unknown
  totalCount: number
  listenerCount(event: 'error'): number
  on(event: 'error', listener: () => void): unknown
}

interface Client {
  query(...args: unknown[]): Promise<{ rows: Row[] } | { rows: Row[] }[]>
  getTransactionStatus?(): string
  release(destroy: boolean): void
  on(event: 'error', listener: () => void): unknown
  off(event: 'error', listener: () => void): unknown
}

/** `wrap` is typed with the pool, as ORMs expect, but what it gets has only `query`. */
export function postgresStore<P extends Pool, Tx = Pick<P, 'query'>>(
  pool: P,
  options?: SqlStoreOptions<P, Tx>,
): Store<Tx>
export function postgresStore<Raw, Tx = Raw>(orm: Orm<Raw>, options?: SqlStoreOptions<Raw, Tx>): Store<Tx>
export function postgresStore(source: Pool | Orm<object>, options: SqlStoreOptions<object, unknown> = {}) {
  if (isOrm(source)) return sqlStore({ dialect, connect: () => connectThrough(source) }, options)
  if (typeof source?.totalCount !== 'number') {
    throw invalid('pool', "a pg Pool, or an ORM's { transaction, query }", source)
  }
  if (source.listenerCount('error') === 0) source.on('error', ignore)
  return sqlStore({ dialect, connect: async () => borrow((await source.connect()) as Client) }, options)
}

/** Unheard, a lost connection's error event ends the process. The next query reports the loss. */
function ignore(): void {}

function borrow(client: Client): Connection<object> {
  client.on('error', ignore)
  return {
    async run(statements) {
      const results = await client.query(statements.join(';'))
      return Array.isArray(results) ? ([] as Row[]).concat(...results.map(({ rows }) => rows)) : results.rows
    },
    expose: (check) => ({
      async query(query: string | { text?: string }, ...rest: unknown[]) {
        check(typeof query === 'string' ? query : query?.text)
        return client.query(query, ...rest)
      },
    }),
    inTransaction: () => client.getTransactionStatus?.() !== 'I',
    release(isBroken) {
      client.release(isBroken)
      client.off('error', ignore)
    },
  }
}
