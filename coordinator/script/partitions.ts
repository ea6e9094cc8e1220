// Gathers the requests of one tick into one script call for each partition.
import { nextTick, setImmediate, sleep } from '../../protocol/time.ts'
import { isPlausible } from '../../protocol/token.ts'
import { readClock } from '../timers/clock.ts'
import { type AuditEntry, decodeBatch, encodeBatch, type Request, type Target } from './codec.ts'
import { backoffMs, type Engine, type EngineFailure } from './engine.ts'

/** How long a call that does not wait for a lock may take to get its answer. */
export const ANSWER_MS = 2000

/**
 * A batch is full at 32 acquires or releases: with 64 callers, Redis then works on one batch while Node works on
 * the other. With more on their way it may be twice that. Renewals are in no hurry and come by the thousand, so
 * they count only towards the limit that keeps Redis responsive.
 */
const FULL = 32
const MAX_CALLS = 128

export interface Caller<Reply> {
  /** `sentAt` is when the batch left, from which a holder counts its lease. */
  onReply(reply: Reply, sentAt: number, now: number): void
  onFailure(failure: EngineFailure): void
}

/** Whose batches they are, and what a batch reports beside its replies. */
export interface BatchListener {
  readonly id: string
  readonly pace: {
    measure(ms: number, now: number): void
    describe(hearsNotices: boolean, now: number): string
  }
  onHealed(): void
  onAudit(entry: AuditEntry): void
}

/** The partitions of one engine. Their batches leave together, so that a node gets them in one write. */
export class Partitions {
  readonly engine: Engine
  readonly listener: BatchListener
  readonly all: Partition[]
  /** Script calls on their way. */
  inFlight = 0
  /** True for the embedded engine where `fallback` has it stand in for Redis. */
  isStandIn = false
  isClosed = false
  #isFlushDue = false

  constructor(engine: Engine, listener: BatchListener) {
    this.engine = engine
    this.listener = listener
    this.all = Array.from({ length: engine.partitions }, (_, index) => new Partition(this, index))
  }

  /** FNV-1a over the UTF-16 units of the name. Like the partitions' tags, it is part of the stored format. */
  of(resource: string): Partition {
    if (this.all.length === 1) return this.all[0]
    let hash = 0x811c9dc5
    for (let i = 0; i < resource.length; i++) hash = Math.imul(hash ^ resource.charCodeAt(i), 0x01000193)
    return this.all[(hash >>> 8) % this.all.length]
  }

  /** Takes in a guard's mark, so that the next token for the resource is above it. */
  heal(resource: string, mark: number): void {
    if (Number.isSafeInteger(mark) && isPlausible(mark)) this.of(resource).see(mark)
  }

  flushSoon(): void {
    if (this.#isFlushDue) return
    this.#isFlushDue = true
    // A lone caller should not wait for the event loop. Under load, that wait fills the batches.
    if (this.inFlight === 0) nextTick(this.#flush)
    else setImmediate(this.#flush)
  }

  readonly #flush = (): void => {
    this.#isFlushDue = false
    for (const partition of this.all) partition.flush()
  }

  close(): void {
    this.isClosed = true
    this.engine.close()
  }
}

interface Batch {
  readonly awaitsReplicas: boolean
  calls: { target: Target; request: Request<unknown>; caller: Caller<unknown> }[]
  urgent: number
}

/** A share of the resources: one hash in Redis, with one token counter. */
export class Partition {
  readonly group: Partitions
  readonly index: number
  /** Set while calls meet an outage: since when, and how many in a row. */
  outage: { since: number; failures: number } | undefined
  #highestToken = 0
  readonly #plain: Batch = { awaitsReplicas: false, calls: [], urgent: 0 }
  /** Grants travel apart while they wait for replicas, which must not delay a renewal. */
  readonly #replicated: Batch = { awaitsReplicas: true, calls: [], urgent: 0 }

  constructor(group: Partitions, index: number) {
    this.group = group
    this.index = index
  }

  /** The highest token seen here, granted or reported by a guard. The script mints above it. */
  get highestToken(): number {
    if (!isPlausible(this.#highestToken)) this.#highestToken = 0
    return this.#highestToken
  }

  get missesReplica(): boolean {
    return this.group.engine.missesReplica(this.index)
  }

  see(token: number): void {
    if (token > this.#highestToken) this.#highestToken = token
  }

  send<Reply>(target: Target, request: Request<Reply>, caller: Caller<Reply>): void {
    const { traffic } = request
    const { engine, inFlight } = this.group
    const batch = traffic === 'grant' && engine.awaitsReplicas(this.index) ? this.#replicated : this.#plain
    batch.calls.push({ target, request, caller })
    if (traffic !== 'renewal') batch.urgent++
    const isFull = batch.urgent >= (inFlight > 1 ? 2 * FULL : FULL) || batch.calls.length === MAX_CALLS
    if (isFull || traffic === 'bulk') this.#run(batch)
    else this.group.flushSoon()
  }

  /** One request as a promise. Rejects with an EngineFailure. */
  askOnce<Reply>(target: Target, request: Request<Reply>): Promise<Reply> {
    return new Promise((onReply, onFailure) => this.send(target, request, { onReply, onFailure }))
  }

  /** The same, repeated through a short outage. Rejects with an UnavailableError. */
  async ask<Reply>(target: Target, request: Request<Reply>): Promise<Reply> {
    const deadline = readClock() + ANSWER_MS
    for (let failures = 1; ; failures++) {
      try {
        return await this.askOnce(target, request)
      } catch (error) {
        const failure = error as EngineFailure
        if (!failure.isOutage || readClock() + backoffMs(failures) > deadline) throw failure.forCaller()
        await sleep(backoffMs(failures), undefined, { ref: false })
      }
    }
  }

  flush(): void {
    this.#run(this.#plain)
    this.#run(this.#replicated)
  }

  #run(batch: Batch): void {
    const { calls } = batch
    if (calls.length === 0) return
    batch.calls = []
    batch.urgent = 0
    const { group } = this
    const sentAt = readClock()
    group.inFlight++
    const { engine, listener } = group
    const text = encodeBatch(
      this.highestToken,
      calls,
      `${listener.id} ${listener.pace.describe(engine.deliversNotices, sentAt)}`,
    )
    engine.run(this.index, text, batch.awaitsReplicas).then(
      (reply) => {
        group.inFlight--
        this.outage = undefined
        const now = readClock()
        const { wasHealed, lines, audited } = decodeBatch(reply, calls.length)
        listener.pace.measure(now - sentAt, now)
        if (wasHealed) listener.onHealed()
        for (const entry of audited) listener.onAudit(entry)
        for (const [i, { request, caller }] of calls.entries())
          caller.onReply(request.decode(lines[i]), sentAt, now)
      },
      (failure: EngineFailure) => {
        group.inFlight--
        const { since = readClock(), failures = 0 } = this.outage ?? {}
        this.outage = failure.isOutage ? { since, failures: failures + 1 } : undefined
        for (const { caller } of calls) caller.onFailure(failure)
      },
    )
  }
}
