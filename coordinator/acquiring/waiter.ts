import { setImmediate } from '../../protocol/time.ts'
import { LeaseLostError, type Obstacle, QueueFullError, UnavailableError } from '../errors.ts'
import type { Entry } from '../lease/entries.ts'
import { Hold, type HoldHost, validUntil } from '../lease/hold.ts'
import { kindMismatch, type Plan } from '../options.ts'
import {
  type AcquireReply,
  askAgain,
  type Notice,
  type Queued,
  RELEASE_AGAIN,
  type Request,
  type Wish,
} from '../script/codec.ts'
import { backoffMs, type EngineFailure } from '../script/engine.ts'
import { ANSWER_MS, type Caller, type Partition } from '../script/partitions.ts'
import type { Alarm } from '../timers/alarms.ts'
import { readClock } from '../timers/clock.ts'
import type { Fallback } from './fallback.ts'
import { type Heartbeat, type InLine, type Line, POLL_MS } from './heartbeat.ts'
import { BLOCKED_MS, type Pace } from './pace.ts'

/** A short wait still leaves this long for Redis's first answer, which may need a connection. */
const FIRST_ANSWER_MS = 450
/** Without notices a waiter polls this often, or less in a long queue: a thousand times a second for all of it. */
const MIN_POLL_MS = 25
const LONGEST_POLL_MS = 8000
/** It also slows down behind one long hold, and so is late by at most this share of that hold. */
const LATE_SHARE = 1 / 4
/** A first call takes this many round trips: to connect, subscribe, load the script and run it. */
const FIRST_ROUND_TRIPS = 8
/** A claimed lease counts from its claim, which may be a poll old. */
const MIN_CLAIMED_TTL_MS = 2000
/** A process that keeps blocking misses its offers. Once it has waited for this long, it has the lock wait for it. */
const STARVING_MS = 5000
const NO_PAUSES: readonly number[] = [0, 0]
const HANDLE_IS_SPENT = 'its handle has expired, or was resumed already'

/** The lock was not to be had in time. */
export interface Busy {
  resource: string
  holder: Obstacle
}

/**
 * 'moved': `fallback` has changed the resource's engine. The wait must start again under a new lease id, because
 * the withdrawal of this one may still be on its way.
 */
export type Outcome = Hold | Busy | 'moved'

export interface WaiterHost extends HoldHost {
  readonly pace: Pace
  heartbeatOf(partition: Partition): Heartbeat
}

/** The call that a waiter works for. */
export interface Applicant {
  readonly plan: Plan
  readonly startedAt: number
  readonly fallback: Fallback | undefined
  onBlocked(resource: string): void
  onClose(): void
}

type State =
  /** A request is on its way. */
  | 'asking'
  /** Until a notice comes, or it is time to ask again. */
  | 'sleeping'
  /** The caller has left, but the request that is on its way may yet be granted. */
  | 'abandoned'
  | 'ended'

/**
 * One wait for one resource. It repeats its request until that is granted: on a notice, when what is in its way is
 * due to run out, and when the heartbeat says so. Requests are idempotent, so repeating also covers a lost reply, a
 * lost notice and a failover.
 */
export class Waiter implements Alarm, Caller<AcquireReply>, InLine {
  bucket: Alarm[] | undefined
  index = 0
  before: InLine | undefined
  after: InLine | undefined
  readonly outcome: Promise<Outcome>
  readonly #host: WaiterHost
  readonly #applicant: Applicant
  readonly #entry: Entry
  readonly #request: Request<AcquireReply>
  #resolve!: (outcome: Outcome) => void
  #reject!: (error: unknown) => void
  #state: State = 'sleeping'
  #askAt = Infinity
  #answerBy: number
  #mayBeStored = false
  /** The last reply, when its request left, and what has gone wrong since. */
  #queued: Queued | undefined
  #sentAt = 0
  #holderChangedAt = 0
  #pausesMs = NO_PAUSES
  #failure: EngineFailure | undefined
  #failures = 0
  /** The latest notice that has overtaken the reply that is on its way. */
  #early: Notice | undefined

  constructor(host: WaiterHost, applicant: Applicant, entry: Entry, ask: Request<AcquireReply>, now: number) {
    const { plan, startedAt } = applicant
    this.#host = host
    this.#applicant = applicant
    this.#entry = entry
    this.#request = ask
    const leastMs = plan.waitMs === 0 ? ANSWER_MS : FIRST_ANSWER_MS
    this.#answerBy = Math.max(startedAt + plan.waitMs, now + leastMs)
    this.outcome = new Promise((resolve, reject) => {
      this.#resolve = resolve
      this.#reject = reject
    })
    entry.owner = this
    this.#ask(now)
  }

  get resource(): string {
    return this.#entry.resource
  }

  get leaseId(): string {
    return this.#entry.id
  }

  /** A notice waits for the reply that is on its way, so far from Redis frequent polls would slow every hand-off. */
  get pollMs(): number {
    return Math.max(POLL_MS, Math.min(10 * this.#host.pace.roundTripMs, LONGEST_POLL_MS))
  }

  get #line(): Line {
    return this.#host.heartbeatOf(this.#entry.partition).lineFor(this.resource)
  }

  /** When to give up. Only a wait that has heard nothing yet, or that does not wait at all, goes past its time. */
  get #deadline(): number {
    const { plan, startedAt } = this.#applicant
    if (this.#queued || (this.#failure && plan.waitMs > 0)) return startedAt + plan.waitMs
    return this.#answerBy + FIRST_ROUND_TRIPS * this.#host.pace.roundTripMs
  }

  #ask(now: number, isNext = false): void {
    const { resource, partition } = this.#entry
    const { fallback } = this.#applicant
    if (fallback && fallback.partitionOf(resource) !== partition) {
      this.#giveUp('moved')
      return
    }
    const queued = this.#queued
    const request = queued
      ? askAgain(this.#request, queued, this.#wish(isNext, now), this.before?.leaseId)
      : this.#request
    this.#state = 'asking'
    this.#early = undefined
    if (queued) queued.claim = 0
    this.#sleepUntil(Infinity, now)
    partition.send(this.#entry, request, this)
  }

  /** Anyone with a detached lease's key may renew it, which Redis would take for proof that its claim was granted. */
  get #mayClaim(): boolean {
    return !this.#entry.via && this.#applicant.plan.ttlMs >= MIN_CLAIMED_TTL_MS
  }

  #wish(isNext: boolean, now: number): Wish {
    const slowMs = this.#slowMs(now)
    return { claims: this.#mayClaim && (isNext || slowMs !== undefined), slowMs }
  }

  /** If this process has blocked anew before each of two requests: how soon it expects to be heard again. */
  #slowMs(now: number): number | undefined {
    const { plan, startedAt } = this.#applicant
    const silentMs = Math.round(now - this.#sentAt)
    if (silentMs >= BLOCKED_MS) {
      this.#pausesMs = [
        this.#pausesMs[1],
        Math.min(silentMs, this.#host.alarms.pauseSince(now - POLL_MS, now)),
      ]
    }
    const blockMs = Math.min(...this.#pausesMs, plan.ttlMs)
    const hasWaited = now - startedAt >= Math.min(STARVING_MS, plan.waitMs / 2)
    return hasWaited && blockMs >= BLOCKED_MS ? blockMs + BLOCKED_MS : undefined
  }

  askBy(at: number, now: number): void {
    if (this.#state === 'sleeping' && at < this.#askAt) this.#sleepUntil(at, now)
  }

  #sleepUntil(askAt: number, now: number): void {
    this.#askAt = askAt
    this.#host.alarms.set(this, Math.min(askAt, this.#deadline), now)
  }

  onReply(reply: AcquireReply, sentAt: number, now: number): void {
    const state = this.#state
    const { type } = reply
    const { resource } = this.#entry
    const { plan } = this.#applicant
    this.#state = 'sleeping'
    this.#failure = undefined
    this.#failures = 0
    this.#mayBeStored = type === 'granted' || type === 'queued' || type === 'again'

    if (state === 'abandoned') this.#leave()
    else if (type === 'granted') this.#onGrant(reply, sentAt, now)
    else if (type === 'again') this.#ask(now)
    else if (type === 'queued') this.#onQueued(reply, sentAt, now)
    else if (type === 'busy') this.#giveUp({ resource, holder: reply.holder })
    else if (type === 'mismatch') this.fail(kindMismatch(resource, reply.found, plan))
    else if (type === 'gone') this.fail(new LeaseLostError(resource, 'expired', HANDLE_IS_SPENT))
    else this.fail(new QueueFullError(`"${resource}" has ${plan.maxWaiters} waiters already (maxWaiters)`))
  }

  #onQueued(reply: Queued, sentAt: number, now: number): void {
    const { resource, partition } = this.#entry
    const heartbeat = this.#host.heartbeatOf(partition)
    if (!this.#queued) heartbeat.join(this, reply.holder, now)
    heartbeat.see(reply.epoch)
    this.#line.holder = reply.holder
    if (!this.#queued || this.#queued.holder.token !== reply.holder.token) this.#holderChangedAt = now
    this.#queued = reply
    this.#sentAt = sentAt
    const predecessor = this.#host.entries.at(reply.ahead)
    if (predecessor) predecessor.successor = this.#entry

    const dueMs = reply.pollMs === POLL_MS ? this.pollMs : reply.pollMs + this.#host.pace.roundTripMs
    if (this.before && reply.pollMs < POLL_MS) this.#line.first.askBy(now + dueMs, now)
    const pollMs = this.before && !reply.claim ? Infinity : dueMs
    if (partition.group.engine.deliversNotices) this.#sleepUntil(now + pollMs, now)
    else this.#sleepUntil(now + this.#pollMsWithoutNotices(reply, now), now)
    this.#applicant.onBlocked(resource)
    if (this.#early) this.onNotice(this.#early)
  }

  #pollMsWithoutNotices({ pollMs, waiters }: Queued, now: number): number {
    const gapMs = Math.max(MIN_POLL_MS, waiters, (now - this.#holderChangedAt) * LATE_SHARE)
    return Math.min(pollMs, POLL_MS, gapMs)
  }

  #onGrant(
    { token, leftMs }: { token: number; leftMs?: number | undefined },
    sentAt: number,
    now: number,
  ): void {
    const { partition } = this.#entry
    const { plan } = this.#applicant
    const until = validUntil(sentAt, leftMs ?? plan.ttlMs)
    partition.see(token)
    if (until > now) {
      if (partition.missesReplica) this.#host.metrics?.count('unacknowledged_grants')
      this.#state = 'ended'
      this.#host.alarms.clear(this)
      if (this.after) this.#line.holder = { owner: plan.owner, token }
      if (this.#queued) this.#host.heartbeatOf(partition).leave(this, now)
      this.#resolve(new Hold(this.#host, this.#entry, plan, token, until, now))
    } else if (now < this.#answerBy) {
      this.#ask(now)
    } else {
      this.fail(new UnavailableError(`Redis's answer took longer than the lease's TTL of ${plan.ttlMs} ms`))
    }
  }

  onFailure(failure: EngineFailure): void {
    const now = readClock()
    const state = this.#state
    this.#state = 'sleeping'
    this.#failure = failure
    this.#mayBeStored ||= failure.mayHaveRun
    if (state === 'abandoned') {
      this.#leave()
    } else if (failure.isOutage) {
      this.#applicant.fallback?.onOutage(this.#entry.partition)
      this.#sleepUntil(now + backoffMs(++this.#failures), now)
    } else {
      this.fail(failure.forCaller())
    }
  }

  onAlarm(now: number): void {
    if (this.#state === 'abandoned') return
    if (now < this.#deadline) {
      if (this.#askAt < this.#deadline) this.#ask(now)
      else this.#sleepUntil(this.#askAt, now)
    } else if (this.#failure) {
      this.fail(this.#failure.forCaller())
    } else if (this.#queued) {
      this.#giveUp({ resource: this.#entry.resource, holder: this.#line.holder })
    } else if (this.#host.alarms.pauseSince(now - FIRST_ANSWER_MS)) {
      // It is this process that stood still. The answer may be waiting to be read.
      this.#answerBy = now + FIRST_ANSWER_MS
      this.#sleepUntil(this.#askAt, now)
    } else {
      this.fail(new UnavailableError('Redis did not answer in time'))
    }
  }

  onNotice(notice: Notice): void {
    const now = readClock()
    if (this.#state === 'asking') {
      if (notice.type !== 'next' || !this.#early) this.#early = notice
    } else if (this.#state !== 'sleeping') {
      return
    } else if (notice.type === 'granted' && notice.claim === this.#queued?.claim) {
      // The lease counts from when the claim left, which has been answered, and so has waited for replicas.
      this.#onGrant(notice, this.#sentAt, now)
    } else if (notice.type !== 'next') {
      // Asking withdraws a claim. This notice may be old, with the claim's grant right behind it.
      if (this.#queued?.claim) setImmediate(() => this.#state === 'sleeping' && this.#ask(readClock()))
      else this.#ask(now)
    } else if (
      !this.#queued?.claim &&
      this.#mayClaim &&
      this.#host.pace.isWorthClaiming(notice.heldMs, now)
    ) {
      this.#ask(now, true)
    } else {
      this.askBy(now + Math.min(notice.dueMs + this.#host.pace.roundTripMs, this.pollMs), now)
    }
  }

  onClose(): void {
    this.#applicant.onClose()
  }

  fail(error: unknown): void {
    this.#leave()
    this.#reject(error)
  }

  #giveUp(outcome: Outcome): void {
    this.#leave()
    this.#resolve(outcome)
  }

  /** Withdraws from the queue. A request that is on its way may overtake that, so its reply withdraws again. */
  #leave(): void {
    if (this.#state === 'ended' || this.#state === 'abandoned') return
    const now = readClock()
    const { alarms, entries } = this.#host
    const isAsking = this.#state !== 'sleeping'
    this.#state = isAsking ? 'abandoned' : 'ended'
    // The alarm makes the process, and `close()`, wait for that reply.
    if (isAsking) alarms.set(this, now + ANSWER_MS, now)
    else alarms.clear(this)
    if (this.#queued) this.#host.heartbeatOf(this.#entry.partition).leave(this, now)
    this.#queued = undefined
    entries.delete(this.#entry)
    if (isAsking || this.#mayBeStored)
      entries.release(this.#entry, RELEASE_AGAIN, now + this.#applicant.plan.ttlMs, now)
    this.#mayBeStored = false
  }
}
