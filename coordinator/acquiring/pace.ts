// How soon this process can answer, and so how a lock had best be passed to it. lua/queue.lua tells of the two ways.
import type { Alarms } from '../timers/alarms.ts'

/** An offer stands for this long, and for two round trips. Without notices, it must outlast a poll. */
const OFFER_MS = 100
const OFFER_WITHOUT_NOTICES_MS = 700
/** A process that has lately blocked for BLOCKED_MS answers at once or much too late, so its offers are briefer. */
const OFFER_TO_BLOCKED_MS = 25
export const BLOCKED_MS = 300
const LATELY_MS = 5000
/**
 * A claim stands for this long, or for one block of a blocked process, and for a round trip. A process that dies in
 * that time may be granted the lock, as it may with any request whose answer it has yet to read.
 */
const CLAIM_MS = 10

export class Pace {
  /** To Redis and back. It falls at once and rises by steps, so that one slow answer does not count for much. */
  roundTripMs = 0
  readonly #alarms: Alarms

  constructor(alarms: Alarms) {
    this.#alarms = alarms
  }

  measure(ms: number, now: number, mostMs = 2 * this.roundTripMs + 5): void {
    // The time for which this process stood still says nothing about Redis.
    const ownMs = ms > 50 ? this.#alarms.pauseSince(now - ms, now) : 0
    this.roundTripMs = Math.min(Math.max(0, ms - ownMs), mostMs)
  }

  /** As in lua/presence.lua. */
  describe(hearsNotices: boolean, now: number): string {
    const roundTripMs = Math.round(this.roundTripMs)
    const blockedMs = this.#blockedMs(now)
    const offerMs = hearsNotices ? (blockedMs ? OFFER_TO_BLOCKED_MS : OFFER_MS) : OFFER_WITHOUT_NOTICES_MS
    return `${offerMs + 2 * roundTripMs} ${(Math.min(blockedMs, LATELY_MS) || CLAIM_MS) + roundTripMs}`
  }

  /** Whether a claim is likely to be granted and used, and saves a tenth of the time. `heldMs` has a round trip in it. */
  isWorthClaiming(heldMs: number, now: number): boolean {
    const { roundTripMs } = this
    return heldMs - roundTripMs <= Math.min(CLAIM_MS, 3 + 10 * roundTripMs) && !this.#blockedMs(now)
  }

  #blockedMs(now: number): number {
    const pausedMs = this.#alarms.pauseSince(now - LATELY_MS, now)
    return pausedMs >= BLOCKED_MS ? pausedMs : 0
  }
}
