// One transaction on one borrowed connection, which goes back exactly once and never with a transaction open.
import type { Dialect, Limits, Row } from './sql-dialects.ts'

/** What a driver, or an ORM, lends to the SQL flow. */
export interface Connection<Tx> {
  /** Runs statements in order, in as few round trips as it can, and gives the rows of them all. */
  run(statements: string[]): Promise<Row[]>
  /** Makes a `tx` that calls `check`, with the SQL if it sees any, before each use. */
  expose(check: (sql?: unknown) => void): Tx
  /** False if the driver knows that the transaction is over. */
  inTransaction?(): boolean
  /** If `isBroken`, a transaction may be open, and it must be rolled back. */
  release(isBroken: boolean): void
}

export interface Database<Tx> {
  dialect: Dialect
  connect(limits: Limits): Promise<Connection<Tx>>
}

export type Terms = Limits & { signal: AbortSignal }

export class Session<Tx> {
  readonly connection: Connection<Tx>
  readonly #dialect: Dialect
  readonly #signal: AbortSignal
  /** Sent with the first statements, to save a round trip. */
  readonly #opening: string[]
  #isOpen = true

  static async open<Tx>({ dialect, connect }: Database<Tx>, terms: Terms): Promise<Session<Tx>> {
    const connection = await connect(terms)
    if (terms.signal.aborted) connection.release(false)
    terms.signal.throwIfAborted()
    return new Session(connection, dialect, terms)
  }

  private constructor(connection: Connection<Tx>, dialect: Dialect, terms: Terms) {
    this.connection = connection
    this.#dialect = dialect
    this.#signal = terms.signal
    this.#opening = dialect.begin(terms)
    this.#signal.addEventListener('abort', () => this.#release(true))
  }

  get isOpen(): boolean {
    return this.#isOpen
  }

  async run(...statements: string[]): Promise<Row[]> {
    if (!this.#isOpen) throw new Error('The transaction is over', { cause: this.#signal.reason })
    return this.connection.run([...this.#opening.splice(0), ...statements])
  }

  async commit(...statements: string[]): Promise<void> {
    await this.run(...statements, 'COMMIT', ...this.#dialect.reset)
    this.#release(false)
  }

  /** Never throws. Does nothing after a commit. */
  async rollBack(): Promise<void> {
    if (!this.#isOpen) return
    await this.run('ROLLBACK', ...this.#dialect.reset).then(
      () => this.#release(false),
      () => this.#release(true),
    )
  }

  #release(isBroken: boolean): void {
    if (!this.#isOpen) return
    this.#isOpen = false
    this.connection.release(isBroken)
  }
}

export async function inTransaction<T>(
  database: Database<unknown>,
  terms: Terms,
  work: (session: Session<unknown>) => Promise<T>,
): Promise<T> {
  const session = await Session.open(database, terms)
  try {
    const result = await work(session)
    await session.commit()
    return result
  } finally {
    await session.rollBack()
  }
}
