import type { Fence } from '../../protocol/fence.ts'
import { clearTimeout, setTimeout } from '../../protocol/time.ts'
import { LeaseLostError, type LossReason } from '../errors.ts'
import type { Metrics } from '../metrics.ts'
import type { Plan } from '../options.ts'
import * as codec from '../script/codec.ts'
import { backoffMs, type EngineFailure } from '../script/engine.ts'
import type { Caller } from '../script/partitions.ts'
import type { Alarm, Alarms } from '../timers/alarms.ts'
import { readClock } from '../timers/clock.ts'
import type { Entries, Entry } from './entries.ts'

/** An alarm that comes early by this share of the TTL renews all the same, with the others of its bucket. */
const EARLY_RENEWAL = 1 / 40
/** A lost hold that nobody releases is cleared this long after Redis's deadline for it. */
const CLEAR_AFTER_MS = 1000

/**
 * A holder counts from when it sent its request, which is before Redis started counting. The margin covers
 * clock drift and a late timer, so that the holder gives up before Redis lets anyone else in.
 */
export function validUntil(sentAt: number, ttlMs: number): number {
  return sentAt + ttlMs - Math.min(ttlMs / 4, 20 + ttlMs / 100)
}

export interface HoldHost {
  readonly alarms: Alarms
  readonly entries: Entries
  readonly metrics: Metrics | undefined
  readonly fallback: { add(hold: Hold): void; delete(hold: Hold): void } | undefined
  note(note: codec.Note): void
}

/** One resource of a lease. It renews itself, and knows by its own clock when it is lost. */
export class Hold implements Alarm, Caller<codec.RenewReply> {
  bucket: Alarm[] | undefined
  index = 0
  readonly entry: Entry
  readonly plan: Plan
  readonly token: number
  /** Unset while the lease's other resources are awaited. Until then the hold always renews, and has no limit. */
  lease: { onLoss(loss: LeaseLostError): void } | undefined
  /** Until then, a release leaves it in Redis. */
  keepUntil = 0
  readonly #host: HoldHost
  /** A lost hold stays in Redis until it is released, because the work under it may still be running. */
  #state: 'held' | 'lost' | 'ended' = 'held'
  #fence: Fence | undefined
  #validUntil: number
  #renewAt: number
  #limitAt = Infinity
  #failure: EngineFailure | undefined
  #failures = 0
  #cleanUp: NodeJS.Timeout | undefined

  constructor(host: HoldHost, entry: Entry, plan: Plan, token: number, until: number, now: number) {
    this.#host = host
    this.entry = entry
    this.plan = plan
    this.token = token
    this.#validUntil = until
    this.#renewAt = until - (plan.ttlMs * 2) / 3
    entry.owner = this
    host.fallback?.add(this)
    this.#setAlarm(now)
  }

  get resource(): string {
    return this.entry.resource
  }

  get fence(): Fence {
    const { entry, token, plan } = this
    this.#fence ??= { resource: entry.resource, token, leaseId: entry.id, mode: plan.mode }
    return this.#fence
  }

  get #renews(): boolean {
    return this.plan.renew || !this.lease
  }

  begin(lease: Hold['lease'], now: number): void {
    this.lease = lease
    this.keepUntil = now + this.plan.holdAtLeastMs
    this.#limitAt = now + this.plan.maxHoldMs
    if (!this.#renews) this.#renewAt = Infinity
    if (this.#limitAt < this.#renewAt) this.#setAlarm(now)
  }

  /** Declares the loss if it is due, so it is right on the first line after a pause. */
  remainingMs(now: number): number {
    if (this.#state !== 'held') return 0
    const leftMs = Math.min(this.#validUntil, this.#limitAt) - now
    if (leftMs > 0) return leftMs
    if (this.#limitAt <= this.#validUntil) this.#reachLimit()
    else this.#expire()
    return 0
  }

  #setAlarm(now: number): void {
    this.#host.alarms.set(this, Math.min(this.#renewAt, this.#validUntil, this.#limitAt), now)
  }

  onAlarm(now: number): void {
    if (this.remainingMs(now) === 0) return
    if (now >= this.#renewAt - this.plan.ttlMs * EARLY_RENEWAL) {
      this.#renewAt = Infinity
      this.entry.partition.send(this.entry, codec.RENEW, this)
    }
    this.#setAlarm(now)
  }

  /** Renews now. Rejects with an UnavailableError if Redis does not answer; the lease then runs on. */
  async renew(): Promise<void> {
    const sentAt = readClock()
    const renewal = this.entry.partition.ask(this.entry, codec.RENEW)
    this.onReply(await this.#host.alarms.keepAliveDuring(renewal), sentAt, readClock())
  }

  onReply(reply: codec.RenewReply, sentAt: number, now: number): void {
    if (this.remainingMs(now) === 0) return
    this.#host.metrics?.renewed(reply === 'gone' ? 'lost' : 'ok')
    if (reply === 'gone') {
      this.onVanished()
      return
    }
    this.#failure = undefined
    this.#failures = 0
    this.#validUntil = Math.max(this.#validUntil, validUntil(sentAt, this.plan.ttlMs))
    if (this.#renews) this.#renewAt = sentAt + this.plan.ttlMs / 3
    this.#setAlarm(now)
  }

  onFailure(failure: EngineFailure): void {
    const now = readClock()
    this.#failure = failure
    this.#host.metrics?.renewed('failed')
    if (this.remainingMs(now) === 0 || !this.#renews) return
    this.#renewAt = now + Math.min(backoffMs(++this.#failures), this.plan.ttlMs / 10)
    this.#setAlarm(now)
  }

  onNotice(notice: codec.Notice): void {
    const now = readClock()
    if (this.remainingMs(now) === 0) return
    if (notice.type === 'revoked') this.loseTo('revoked', `${notice.by} revoked it: ${notice.reason}`)
    // Without this token, as from version 0.1.0, it may be late news of the wait before the hold. A renewal will tell.
    else if (notice.type === 'expired' && notice.token === this.token) this.onVanished()
    else if ((notice.type === 'expired' || notice.type === 'missed') && this.#renewAt < Infinity) {
      this.#renewAt = now
      this.#setAlarm(now)
    }
  }

  onClose(): void {
    this.loseTo('closed', 'the coordinator was closed')
    this.release(readClock())
  }

  onVanished(): void {
    const why = 'Redis no longer has it (it expired there, or Redis lost its data)'
    const loss = new LeaseLostError(this.resource, 'expired', why)
    // Found by the release, it is still news to the lease, which was not held to its end.
    if (this.#state === 'ended') this.lease?.onLoss(loss)
    else this.lose(loss)
  }

  #expire(): void {
    const { ttlMs } = this.plan
    const pausedMs = this.#host.alarms.pauseSince(this.#validUntil - ttlMs)
    if (pausedMs >= ttlMs / 3) {
      const why = `this process was paused for about ${pausedMs} ms, and the TTL is ${ttlMs} ms`
      this.lose(Object.assign(new LeaseLostError(this.resource, 'paused', why), { pausedMs }))
    } else if (this.#renews) {
      const why = `Redis did not confirm a renewal within ${ttlMs} ms`
      this.loseTo('unreachable', why, this.#failure?.forCaller())
    } else {
      this.loseTo('expired', `its TTL of ${ttlMs} ms ran out`)
    }
  }

  #reachLimit(): void {
    const { maxHoldMs, owner } = this.plan
    const reason = `it was held for ${maxHoldMs} ms (maxHoldMs)`
    this.loseTo('hold-limit', reason)
    this.#host.note({ type: 'hold-limit', resource: this.resource, token: this.token, owner, reason })
  }

  loseTo(reason: LossReason, why: string, cause?: unknown): void {
    this.lose(new LeaseLostError(this.resource, reason, why, cause))
  }

  /** Stops renewal for good. */
  lose(loss: LeaseLostError): void {
    if (this.#state !== 'held') return
    this.#state = 'lost'
    this.#host.alarms.clear(this)
    const delayMs = Math.max(0, this.#validUntil - readClock()) + this.plan.ttlMs / 10 + CLEAR_AFTER_MS
    this.#cleanUp = setTimeout(() => this.release(readClock()), delayMs).unref()
    this.lease?.onLoss(loss)
  }

  /** Forgets the hold here, and leaves it in Redis. */
  end(): void {
    this.#state = 'ended'
    clearTimeout(this.#cleanUp)
    this.#host.alarms.clear(this)
    this.#host.entries.delete(this.entry)
    this.#host.fallback?.delete(this)
  }

  release(now: number): Promise<void> {
    if (this.#state === 'ended') return Promise.resolve()
    const { successor } = this.entry
    this.end()
    const released = this.#host.entries.release(
      this.entry,
      codec.RELEASE,
      this.#validUntil,
      now,
      this.keepUntil - now,
    )
    successor?.owner?.onNotice({ type: 'ready' })
    return released
  }
}
