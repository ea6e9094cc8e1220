// Runs the SQL flow inside a transaction that an ORM opens and closes, so that `tx` is the ORM's own.
import type { Row } from './sql-dialects.ts'
import type { Connection } from './sql-session.ts'

export interface Orm<Tx> {
  /** Runs `work` in a transaction, and commits it if `work` resolves. */
  transaction(work: (tx: Tx) => Promise<void>): PromiseLike<unknown>
  /** Runs one statement, which has no parameters, and gives its rows. */
  query(tx: Tx, sql: string): PromiseLike<unknown>
}

export function isOrm(source: unknown): source is Orm<object> {
  const { transaction, query } = Object(source)
  return typeof transaction === 'function' && typeof query === 'function'
}

export function connectThrough<Tx extends object>(orm: Orm<Tx>): Promise<Connection<Tx>> {
  return new Promise((resolve, reject) => {
    const closed = Promise.resolve(
      orm.transaction(
        (tx) =>
          new Promise((commit, fail) => {
            const rollBack = () => fail(new Error('Rolled back by the guard'))
            resolve({
              async run(statements) {
                const rows: Row[] = []
                for (const sql of statements.filter((sql) => !/^(BEGIN|COMMIT|ROLLBACK)$/.test(sql))) {
                  const result = await orm.query(tx, sql.replace(/^BEGIN/, 'SET TRANSACTION'))
                  if (Array.isArray(result)) rows.push(...result)
                }
                if (statements.includes('COMMIT')) {
                  commit()
                  await closed
                }
                return rows
              },
              expose: (check) => checked(tx, check),
              release: rollBack,
            })
          }),
      ),
    )
    closed.catch(reject)
  })
}

/** An ORM kills its transaction object too, but only once the turn's last statements have gone out. */
function checked<Tx extends object>(tx: Tx, check: () => void): Tx {
  return new Proxy(tx, {
    get(target, key) {
      if (key !== 'then') check()
      return Reflect.get(target, key)
    },
    apply(target, self, args) {
      check()
      return Reflect.apply(target as () => unknown, self, args)
    },
  })
}
