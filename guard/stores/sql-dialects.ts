// All that differs between the SQL databases. The flow that uses it is in sql.ts.
import { checkChoice } from '../../protocol/arguments.ts'
import { invalid } from '../../protocol/errors.ts'
import { NO_FLOOR } from '../rule.ts'
import { type Claim, FORMAT } from '../store.ts'

export type Limits = Pick<Claim, 'waitMs' | 'maxTurnMs'>

export type Row = Record<string, string | null | undefined>

/** A row to write. Its key and its mark are safe between single quotes. */
export interface Entry {
  key: string
  mark: string
  keepUntil: number
}

export interface Dialect {
  ddl(table: string): string[]
  /** Opens a transaction that waits `waitMs` for a lock, and that the database ends if we freeze. */
  begin(limits: Limits): string[]
  /**
   * Locks each row, creating it if absent, and swaps its mark for the entry's. It reads the floor after the
   * lock is held, so that the floor includes a pruning that the lock had to wait for.
   */
  swap(table: string, entries: Entry[], limits: Limits): string[]
  /** From the rows that `swap` gave: each entry's previous mark, or the floor if it had none. */
  previous(rows: Row[], entries: Entry[]): string[]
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

const valuesOf = (entries: Entry[]) =>
  entries.map(({ key, mark, keepUntil }) => `('${key}', '${mark}', ${keepUntil})`).join()

const upsert = (table: string, values: string) =>
  `INSERT INTO ${table} AS t (resource, mark, keep_until) VALUES ${values} ON CONFLICT (resource) DO UPDATE SET previous = t.mark, mark = excluded.mark, keep_until = excluded.keep_until`

/** For a swap that gives rows of `resource` and `previous`, and one with the `floor`. */
function previousByResource(rows: Row[], entries: Entry[]): string[] {
  const floor = String(rows.find((row) => row.floor)?.floor)
  const marks = new Map(rows.map((row) => [row.resource, row.previous]))
  return entries.map(({ key }) => marks.get(key) ?? floor)
}

// PostgreSQL plans a function's statements once per connection. Prepared statements would do that too, but
// they do not pass through a pooler. A running statement keeps its locks after its client has gone, so the
// work's statements get a limit if they have none.
const swapFunction = (table: string) => `
CREATE OR REPLACE FUNCTION ${table}_swap(keys text[], marks text[], untils bigint[], max_turn_ms text)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  word text;
  words text[];
BEGIN
  FOR i IN 1..cardinality(keys) LOOP
    ${upsert(table, '(keys[i], marks[i], untils[i])')}
    RETURNING previous INTO word;
    IF word IS NULL THEN SELECT floor INTO STRICT word FROM ${table}_meta; END IF;
    words[i] := word;
  END LOOP;
  SET LOCAL lock_timeout TO DEFAULT;
  IF current_setting('statement_timeout') = '0' THEN word := set_config('statement_timeout', max_turn_ms, true); END IF;
  RETURN array_to_string(words, ' ');
END $$`

export const postgres: Dialect = {
  ...ROW_LOCKS,
  // Without IF NOT EXISTS, the loser of a race fails at once and does not lock the winner's table.
  ddl: (table) => [
    `CREATE TABLE ${table} (${markColumns('text COLLATE "C"')})`,
    `CREATE INDEX ON ${table} (keep_until)`,
    `CREATE TABLE ${table}_meta (${META_COLUMNS})`,
    `INSERT INTO ${table}_meta ${META_ROW}`,
    swapFunction(table).trim(),
  ],
  // A stricter level would fix its snapshot before the lock, and so hide the predecessor's writes.
  begin: ({ waitMs, maxTurnMs }) => [
    'BEGIN ISOLATION LEVEL READ COMMITTED',
    `SET LOCAL lock_timeout = ${waitMs}`,
    `SET LOCAL idle_in_transaction_session_timeout = ${maxTurnMs}`,
  ],
  swap(table, entries, { maxTurnMs }) {
    const column = (name: keyof Entry) => `ARRAY[${entries.map((entry) => `'${entry[name]}'`).join()}]`
    return [
      `SELECT ${table}_swap(${column('key')}, ${column('mark')}, ${column('keepUntil')}::bigint[], '${maxTurnMs}') AS words`,
    ]
  },
  previous: ([{ words }]) => String(words).split(' '),
  reset: [],
  // Prisma has codes of its own, and quotes PostgreSQL's in the message.
  isLockTimeout: ({ code, message }) => code === '55P03' || String(message).includes('`55P03`'),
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
  swap: (table, entries) => [
    `INSERT INTO ${table} (resource, mark, keep_until) VALUES ${valuesOf(entries)} ON DUPLICATE KEY UPDATE previous = mark, mark = VALUES(mark), keep_until = VALUES(keep_until)`,
    `SELECT resource, previous, floor FROM ${table}, ${table}_meta WHERE resource IN (${entries.map(({ key }) => `'${key}'`)})`,
    'SET innodb_lock_wait_timeout = @fencepost_wait',
  ],
  previous: previousByResource,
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
  swap: (table, entries) => [
    `${upsert(table, valuesOf(entries))} RETURNING resource, previous`,
    `SELECT floor FROM ${table}_meta`,
  ],
  previous: previousByResource,
  reset: [],
  isLockTimeout: ({ message }) => message === 'database is locked',
}

export function checkTable(table: unknown = 'fencepost_marks'): string {
  if (typeof table === 'string' && /^([a-z_]\w{0,62}\.)?[a-z_]\w{0,49}$/i.test(table)) return table
  throw invalid('table', 'a plain SQL name of at most 50 characters, with or without a schema', table)
}

/** The statements that create a SQL store's tables, and PostgreSQL's function, for a migration. */
export function marksDdl(database: 'postgres' | 'mysql' | 'sqlite', table?: string): string[] {
  const dialects = { postgres, mysql, sqlite }
  return dialects[checkChoice('database', database, ['postgres', 'mysql', 'sqlite'])].ddl(checkTable(table))
}
