// One request's way through the guard: check its fences, wait for the turn, have the store admit it,
// and end the turn exactly once. `guard.run` and the middleware differ only in when they say it ends.
import { FencepostError } from '../protocol/errors.ts'
import {
  OutcomeUnknownError,
  Refusal,
  StaleTokenError,
  StoreUnavailableError,
  TurnExpiredError,
} from '../protocol/refusals.ts'
import { checkResources } from '../protocol/resource.ts'
import { bidsOf, type HeaderSource, listOf } from './bids.ts'
import type { Metrics } from './metrics.ts'
import type { Settings } from './options.ts'
import type { Queues } from './queues.ts'
import { admits, type Bid, type Mark, raise } from './rule.ts'
import type { Claim, Issuer, Transaction } from './store.ts'

/** What admitted work is given: the argument of `guard.run`'s callback, and `res.locals.fence`. */
export interface Turn<Tx> {
  /** Write through this. It dies with the turn. */
  readonly tx: Tx
  /** The first resource's token: a bigint with an external issuer, undefined for an unfenced request. */
  readonly token: number | bigint | undefined
}

export type Context<Tx> = Settings<Tx> & { queues: Queues; metrics: Metrics | undefined }

/** How long past its own wait a store has to answer. */
const STORE_GRACE_MS = 1000

export class Passage<Tx> implements Claim {
  resources: readonly string[] = []
  waitMs = 0
  readonly issuer: Issuer
  readonly maxTurnMs: number
  readonly #context: Context<Tx>
  #bids: Bid[] | undefined
  #taken = 0
  #transaction!: Transaction<Tx>
  #abandoned: AbortController | undefined

  constructor(context: Context<Tx>) {
    this.#context = context
    this.issuer = context.issuer
    this.maxTurnMs = context.maxTurnMs
  }

  /** Made on demand, because the memory store never asks. */
  get signal(): AbortSignal {
    this.#abandoned ??= new AbortController()
    return this.#abandoned.signal
  }

  get rollsBack(): boolean {
    return this.#transaction.rollsBack
  }

  async begin(resources: unknown, headers: HeaderSource, readOnly: boolean): Promise<Turn<Tx>> {
    const { queues, metrics, require, waitMs } = this.#context
    try {
      const names = namesOf(resources)
      const [first] = names
      // Sorted, so that two requests for several resources cannot each hold what the other needs.
      this.#bids = bidsOf(names.sort(), headers, readOnly, this.#context)
      const token = this.#bids?.[names.indexOf(first)].token
      const isBrowsing = !this.#bids && require === 'writes'
      this.resources = isBrowsing ? [] : names

      const arrival = performance.now()
      const occupant = token === undefined ? 'an unfenced request' : `token ${token}`
      for (const resource of this.resources) {
        const wait = queues.take(resource, occupant, arrival + waitMs)
        if (wait) await wait
        this.#taken++
      }
      this.waitMs = Math.max(1, Math.round(arrival + waitMs - performance.now()))
      const opening = this.#open()
      this.#transaction = opening instanceof Promise ? await opening : opening

      if (!this.#bids) metrics?.unfenced.inc()
      if (metrics && !isBrowsing) {
        metrics.turns.set(this, performance.now())
        metrics.turnWait.observe((performance.now() - arrival) / 1000)
      }
      return { tx: this.#transaction.tx, token: token === undefined ? token : this.#publicToken(token) }
    } catch (error) {
      this.#leave(error)
      throw error
    }
  }

  admit(marks: readonly Mark[]): Mark[] {
    this.#abandoned?.signal.throwIfAborted()
    return marks.map((mark, index) => {
      const bid = this.#bids?.[index]
      if (!bid) return mark
      if (admits(mark, bid)) return raise(mark, bid)
      throw new StaleTokenError(
        `Token ${bid.token} is stale: the mark of "${this.resources[index]}" is ${mark.high}. Acquire the lock again`,
        this.#publicToken(mark.high),
      )
    })
  }

  /** Returns a promise if the store has yet to confirm. Nothing may be told to the holder before that. */
  end(keep: boolean): Promise<void> | undefined {
    const fail = (cause: unknown): never => {
      const message = `The store did not confirm the work on ${listOf(this.resources)}: it failed, or the work ended the transaction itself`
      const refusal = cause instanceof Refusal ? cause : new OutcomeUnknownError(message, { cause })
      this.#leave(refusal)
      this.report(refusal)
      throw refusal
    }
    try {
      const ending = this.#transaction.end(keep)
      if (ending) return this.#within(this.#context.waitMs, ending).then(() => this.#leave(), fail)
    } catch (error) {
      fail(error)
    }
    this.#leave()
  }

  /** Takes the turn away from work that has outlasted `maxTurnMs`, in place of `end`. */
  expire(): Refusal {
    const overdue = `The work on ${listOf(this.resources)} outlasted maxTurnMs (${this.maxTurnMs})`
    const refusal = this.rollsBack
      ? new TurnExpiredError(`${overdue} and was rolled back`)
      : new OutcomeUnknownError(`${overdue} and lost its turn. It may still be running`)
    this.#abandon(refusal)
    discard(this.#transaction)
    this.#leave(refusal)
    this.#context.onError(refusal)
    return refusal
  }

  report(error: unknown): void {
    this.#context.metrics?.storeErrors.inc()
    this.#context.onError(error as Error)
  }

  /** Fails closed: whatever goes wrong in the store, the work does not start. */
  #open(): Transaction<Tx> | Promise<Transaction<Tx>> {
    const fail = (cause: unknown): never => {
      if (cause instanceof FencepostError) throw cause
      const refusal = new StoreUnavailableError("The guard's store is unavailable. Nothing was done", {
        cause,
      })
      this.report(refusal)
      throw refusal
    }
    try {
      const opening = this.#context.store.begin(this)
      return 'then' in opening ? this.#within(this.waitMs, opening, discard).catch(fail) : opening
    } catch (error) {
      return fail(error)
    }
  }

  /** Drivers wait for a silent server for minutes, so the deadline has to be ours. */
  #within<T>(waitMs: number, answer: Promise<T>, onLate?: (value: T) => void): Promise<T> {
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => {
        const silence = new Error(`No answer from the store in ${waitMs + STORE_GRACE_MS} ms`)
        reject(silence)
        this.#abandon(silence)
        answer.then(onLate, () => {})
      }, waitMs + STORE_GRACE_MS)
      answer.then(resolve, reject).then(() => clearTimeout(timer))
    })
  }

  #abandon(reason: Error): void {
    this.#abandoned ??= new AbortController()
    this.#abandoned.abort(reason)
  }

  #leave(error?: unknown): void {
    const { queues, metrics } = this.#context
    while (this.#taken > 0) queues.pass(this.resources[--this.#taken])
    metrics?.turns.delete(this)
    if (error === undefined) metrics?.decisions.inc({ outcome: 'admitted' })
    if (error instanceof Refusal) metrics?.decisions.inc({ outcome: error.code.toLowerCase() })
  }

  #publicToken(token: bigint): number | bigint {
    return this.issuer === 'external' ? token : Number(token)
  }
}

/** Names come from the request, so a bad one is answered with 400 and not with 500. */
function namesOf(resources: unknown): string[] {
  try {
    return checkResources(resources)
  } catch (error) {
    throw Object.assign(error as Error, { status: 400 })
  }
}

/** Ends a transaction whose request has been refused already, so a failure has nobody to tell. */
async function discard(transaction: Transaction<unknown>): Promise<void> {
  try {
    await transaction.end(false)
  } catch {}
}
