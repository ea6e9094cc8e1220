// The flow of every SQL store. The marks are locked and raised in the transaction that the work writes in:
//
//   BEGIN; swap the marks; SAVEPOINT      the work, through tx      RELEASE or ROLLBACK TO; COMMIT
//
// The savepoint lets the marks outlive failed work, and proves at the end that this is still our transaction.
import { checkOptionNames } from '../../protocol/arguments.ts'
import { InvalidArgumentError } from '../../protocol/errors.ts'
import { TransactionAbortedError } from '../../protocol/refusals.ts'
import { encodeWord } from '../../protocol/resource.ts'
import { checkIdleMs } from '../options.ts'
import { turnTakenElsewhere } from '../queues.ts'
import { floorMark, type Mark } from '../rule.ts'
import {
  type Claim,
  formatMark,
  type Issuer,
  parseMark,
  type Store,
  type Transaction,
  TurnEndedError,
} from '../store.ts'
import { checkTable, type Entry } from './sql-dialects.ts'
import { type Database, Session } from './sql-session.ts'
import { prepareTables, prune } from './sql-upkeep.ts'

export interface SqlStoreOptions<Raw, Tx> {
  /** The table of marks. A second table has `_meta` appended. Default `'fencepost_marks'`. */
  table?: string | undefined
  /** How long to keep a mark that nobody uses. Default 24 hours. */
  idleMs?: number | undefined
  /** Turns the driver's `tx` into an ORM's, such as `(client) => drizzle(client)`. */
  wrap?: ((tx: Raw) => Tx) | undefined
}

const SAVEPOINT = 'SAVEPOINT fencepost'
const ENDS_TRANSACTION =
  /^\s*(?:begin(?!\s+not\b)|start\s+transaction|commit|end|abort|rollback(?!\s+(?:work\s+|transaction\s+)?to\b))\b/i
const MAX_PRUNE_GAP_MS = 60_000

export function sqlStore<Raw, Tx>(database: Database<Raw>, options: SqlStoreOptions<Raw, Tx>): Store<Tx> {
  checkOptionNames(options, ['table', 'idleMs', 'wrap'])
  const { dialect } = database
  const { wrap = (tx) => tx as unknown as Tx } = options
  const table = checkTable(options.table)
  const idleMs = checkIdleMs(options.idleMs)
  const pruneGapMs = Math.min(Math.ceil(idleMs / 4), MAX_PRUNE_GAP_MS)
  let preparedFor: Issuer | undefined
  let nextPruning = 0

  /** Rounded up, so that most turns leave the index alone. A token that leads the clock is kept longer. */
  function keepUntil({ high }: Mark, { issuer }: Claim): number {
    const lastUse = issuer === 'external' ? Date.now() : Math.max(Date.now(), Number(high) / 1000)
    return Math.ceil((lastUse + idleMs) / pruneGapMs) * pruneGapMs
  }

  /**
   * Writes first and judges after, to need one round trip: an admitted exclusive fence leaves the same
   * mark whatever was there. Any other guess is corrected, and a refusal rolls it back.
   */
  async function raiseMarks(session: Session<Raw>, claim: Claim): Promise<void> {
    const entryOf = (mark: Mark, index: number): Entry => ({
      key: keyOf(claim.resources[index]),
      mark: formatMark(mark),
      keepUntil: keepUntil(mark, claim),
    })
    const guesses = claim.admit(claim.resources.map(() => floorMark())).map(entryOf)
    const rows = await session.run(...dialect.swap(table, guesses, claim), SAVEPOINT)

    const before = dialect
      .previous(rows, guesses)
      .map((text) => (text.includes(':') ? parseMark(text) : floorMark(BigInt(text))))
    const corrections = claim
      .admit(before)
      .map(entryOf)
      .filter(({ mark }, index) => mark !== guesses[index].mark)
      .map(
        ({ key, mark, keepUntil }) =>
          `UPDATE ${table} SET mark = '${mark}', keep_until = ${keepUntil} WHERE resource = '${key}'`,
      )
    if (corrections.length > 0) await session.run(...corrections, SAVEPOINT)
  }

  function pruneIfDue(claim: Claim): void {
    if (claim.issuer === 'external' || performance.now() < nextPruning) return
    nextPruning = Infinity
    prune(database, table, claim)
      .catch((error) => claim.report(error))
      .finally(() => {
        nextPruning = performance.now() + pruneGapMs
      })
  }

  return {
    async begin(claim) {
      let session: Session<Raw> | undefined
      try {
        if (preparedFor !== claim.issuer) await prepareTables(database, table, claim)
        preparedFor = claim.issuer
        pruneIfDue(claim)
        session = await Session.open(database, claim)
        await (claim.resources.length > 0 ? raiseMarks(session, claim) : session.run(SAVEPOINT))
        return transactionOn(session, wrap)
      } catch (error) {
        await session?.rollBack()
        throw dialect.isLockTimeout(error as Error) ? turnTakenElsewhere(error) : error
      }
    },
  }
}

/** ASCII with no quote, backslash or placeholder, so it is a safe literal in any dialect and encoding. */
function keyOf(resource: string): string {
  return encodeWord(resource).replaceAll("'", '%27')
}

function transactionOn<Raw, Tx>(session: Session<Raw>, wrap: (tx: Raw) => Tx): Transaction<Tx> {
  let hasEnded = false
  const tx = session.connection.expose((sql) => {
    if (hasEnded || !session.isOpen || session.connection.inTransaction?.() === false)
      throw new TurnEndedError()
    if (typeof sql === 'string' && ENDS_TRANSACTION.test(sql)) {
      throw new InvalidArgumentError(
        'The guard begins and ends this transaction. To undo a part, use a savepoint',
      )
    }
  })
  const undo = () => session.commit(`ROLLBACK TO ${SAVEPOINT}`)
  return {
    tx: wrap(tx),
    rollsBack: true,
    async end(keep) {
      hasEnded = true
      try {
        await (keep ? session.commit(`RELEASE ${SAVEPOINT}`) : undo())
      } catch (cause) {
        // After an error that the work swallowed, PostgreSQL can still save the marks, but nothing else.
        await undo().catch(async () => {
          await session.rollBack()
          throw cause
        })
        throw new TransactionAbortedError('A statement failed during the work, so its writes were undone', {
          cause,
        })
      }
    },
  }
}
