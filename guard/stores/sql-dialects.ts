// All that differs between the SQL databases. The flow that uses it is in sql.ts.
import { checkChoice } from '../../protocol/arguments.ts'
import { invalid } from '../../protocol/errors.ts'
import { NO_FLOOR } from '../rule.ts'
import { type Claim, FORMAT } from '../store.ts'

export type Limits = Pick<Claim, 'waitMs' | 'maxTurnMs'>

export interface Dialect {
  ddl(table: string): string[]
  /** Opens a transaction that waits `waitMs` for a lock, and that the database ends if we freeze. */
  begin(limits: Limits): string[]
  /**
   * Locks each row, creating it if absent, and swaps its mark for the one in `rows`. Gives rows of
   * `resource` and `previous`, and one with the `floor`. The floor is read after the lock is held, so it
   * includes a pruning that the lock had to wait for.
   */
  swap(table: string, rows: string, keys: string, limits: Limits): string[]
  /** Restores the session once the transaction is over. */
  reset: string[]
  forUpdate: string
  skipLocked: string
  isLockTimeout(error: { code?: unknown; message?: unknown }): boolean
}

const ROW_LOCKS = { forUpdate: 'FOR UPDATE', skipLocked: 'FOR UPDATE SKIP LOCKED' }
const META_COLUMNS = 'id integer PRIMARY KEY, format text NOT NULL, issuer text NOT NULL, floor text NOT NULL'
const META_ROW = `VALUES (1, '${FORMAT}', '', '${NO_FLOOR}')`

const markColumns = (keyType: string) =>
  `resource ${keyType} PRIMARY KEY, mark varchar(128) NOT NULL, previous varchar(128), keep_until bigint NOT NULL`

const swapReturning = (table: string, rows: string) =>
  `INSERT INTO ${table} AS t (resource, mark, keep_until) VALUES ${rows} ON CONFLICT (resource) DO UPDATE SET previous = t.mark, mark = excluded.mark, keep_until = excluded.keep_until RETURNING resource, previous`

export const postgres: Dialect = {
  ...ROW_LOCKS,
  // Without IF NOT EXISTS, the loser of a race fails at once and does not lock the winner's table.
  ddl: (table) => [
    `CREATE TABLE ${table} (${markColumns('text COLLATE "C"')})`,
    `CREATE INDEX ON ${table} (keep_until)`,
    `CREATE TABLE ${table}_meta (${META_COLUMNS})`,
    `INSERT INTO ${table}_meta ${META_ROW}`,
  ],
  // A stricter level would fix its snapshot before the lock, and so hide the predecessor's writes.
  begin: ({ waitMs, maxTurnMs }) => [
    'BEGIN ISOLATION LEVEL READ COMMITTED',
    `SET LOCAL lock_timeout = ${waitMs}`,
    `SET LOCAL idle_in_transaction_session_timeout = ${maxTurnMs}`,
  ],
  // A running statement keeps its locks after its client has gone, so it gets a limit if it has none.
  swap: (table, rows, _, { maxTurnMs }) => [
    swapReturning(table, rows),
    `SELECT floor, CASE current_setting('statement_timeout') WHEN '0' THEN set_config('statement_timeout', '${maxTurnMs}', true) END FROM ${table}_meta`,
    'SET LOCAL lock_timeout TO DEFAULT',
  ],
  reset: [],
  isLockTimeout: ({ code }) => code === '55P03',
}

const seconds = (ms: number) => Math.ceil(ms / 1000)

export const mysql: Dialect = {
  ...ROW_LOCKS,
  // The default collation would merge `a` and `A`.
  ddl: (table) => [
    `CREATE TABLE IF NOT EXISTS ${table} (${markColumns('varchar(1536)')}, KEY (keep_until)) ENGINE = InnoDB CHARACTER SET ascii COLLATE ascii_bin`,
    `CREATE TABLE IF NOT EXISTS ${table}_meta (${META_COLUMNS}) ENGINE = InnoDB`,
    `INSERT IGNORE INTO ${table}_meta ${META_ROW}`,
  ],
  begin: ({ waitMs, maxTurnMs }) => [
    'SET @fencepost_idle = @@wait_timeout, @fencepost_wait = @@innodb_lock_wait_timeout',
    `SET wait_timeout = ${seconds(maxTurnMs)}, innodb_lock_wait_timeout = ${seconds(waitMs)}`,
    'BEGIN',
  ],
  // The first plain read fixes the snapshot, so none may come before the lock.
  swap: (table, rows, keys) => [
    `INSERT INTO ${table} (resource, mark, keep_until) VALUES ${rows} ON DUPLICATE KEY UPDATE previous = mark, mark = VALUES(mark), keep_until = VALUES(keep_until)`,
    `SELECT resource, previous, floor FROM ${table}, ${table}_meta WHERE resource IN (${keys})`,
    'SET innodb_lock_wait_timeout = @fencepost_wait',
  ],
  reset: ['SET wait_timeout = @fencepost_idle, innodb_lock_wait_timeout = @fencepost_wait'],
  isLockTimeout: ({ code }) => code === 'ER_LOCK_WAIT_TIMEOUT',
}

export const sqlite: Dialect = {
  forUpdate: '',
  skipLocked: '',
  ddl: (table) => [
    `CREATE TABLE IF NOT EXISTS ${table} (${markColumns('text')}) WITHOUT ROWID`,
    `CREATE INDEX IF NOT EXISTS ${table}_keep_until ON ${table.split('.').at(-1)} (keep_until)`,
    `CREATE TABLE IF NOT EXISTS ${table}_meta (${META_COLUMNS})`,
    `INSERT OR IGNORE INTO ${table}_meta ${META_ROW}`,
  ],
  begin: () => ['BEGIN IMMEDIATE'],
  swap: (table, rows) => [swapReturning(table, rows), `SELECT floor FROM ${table}_meta`],
  reset: [],
  isLockTimeout: ({ message }) => message === 'database is locked',
}

export function checkTable(table: unknown = 'fencepost_marks'): string {
  if (typeof table === 'string' && /^([a-z_]\w{0,62}\.)?[a-z_]\w{0,49}$/i.test(table)) return table
  throw invalid('table', 'a plain SQL name of at most 50 characters, with or without a schema', table)
}

/** The statements that create a SQL store's tables, for a migration. */
export function marksDdl(database: 'postgres' | 'mysql' | 'sqlite', table?: string): string[] {
  const dialects = { postgres, mysql, sqlite }
  return dialects[checkChoice('database', database, ['postgres', 'mysql', 'sqlite'])].ddl(checkTable(table))
}
