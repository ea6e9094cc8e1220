// The two jobs of a SQL store that belong to no turn: creating its tables, and pruning idle marks.
import { type Claim, checkFormat, checkIssuer, parseMark } from '../store.ts'
import { type Database, inTransaction } from './sql-session.ts'

const PRUNE_BATCH = 1000

/** Reads before it creates, so a role without the right to create can use tables from a migration. */
export async function prepareTables(database: Database<unknown>, table: string, claim: Claim): Promise<void> {
  const run = (...statements: string[]) =>
    inTransaction(database, claim, (session) => session.run(...statements))
  const select = `SELECT format, issuer FROM ${table}_meta`

  let [meta] = await run(select).catch(() => [])
  if (!meta) {
    // Replicas start together. Whichever creates the tables, the others then find them.
    const failure = await run(...database.dialect.ddl(table)).catch((error) => error)
    ;[meta] = await run(select).catch(() => [])
    if (!meta) throw failure
  }
  checkFormat(String(meta.format))
  if (meta.issuer === '') {
    ;[meta] = await run(`UPDATE ${table}_meta SET issuer = '${claim.issuer}' WHERE issuer = ''`, select)
  }
  checkIssuer(String(meta.issuer), claim.issuer)
}

/** Deletes idle marks and raises the floor to their highest token, in one transaction per batch. */
export async function prune(database: Database<unknown>, table: string, claim: Claim): Promise<void> {
  const { forUpdate, skipLocked } = database.dialect
  const { waitMs, maxTurnMs } = claim
  const pruneBatch = () =>
    inTransaction(
      database,
      { waitMs, maxTurnMs, signal: AbortSignal.timeout(maxTurnMs) },
      async (session) => {
        const idle = await session.run(
          `SELECT resource, mark FROM ${table} WHERE keep_until < ${Date.now()} ORDER BY keep_until LIMIT ${PRUNE_BATCH} ${skipLocked}`,
        )
        if (idle.length === 0) return 0
        const [meta] = await session.run(`SELECT floor FROM ${table}_meta WHERE id = 1 ${forUpdate}`)
        const floor = Math.max(
          Number(meta.floor),
          ...idle.map(({ mark }) => Number(parseMark(String(mark)).high)),
        )
        await session.run(
          `UPDATE ${table}_meta SET floor = '${floor}' WHERE id = 1`,
          `DELETE FROM ${table} WHERE resource IN (${idle.map(({ resource }) => `'${resource}'`)})`,
        )
        return idle.length
      },
    )
  // SQLite's drivers never wait for anything, so without a pause no request would be read meanwhile.
  while ((await pruneBatch()) === PRUNE_BATCH) await new Promise(setImmediate)
}
