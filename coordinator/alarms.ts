export interface Sleeper {
  bucket: Set<Sleeper> | undefined
  /** May come early, by a sixteenth of the delay at most. The sleeper reads the clock, and sets a new alarm. */
  onAlarm(): void
}

/**
 * A few timers for any number of leases. A far alarm is rounded down more than a near one, so there are
 * never more than a few hundred buckets, and leases of one age renew in one batch.
 */
export class Alarms {
  readonly #buckets = new Map<number, Set<Sleeper>>()

  /** Times are on the clock of `performance.now()`. A sleeper has one alarm at most. */
  set(sleeper: Sleeper, atMs: number, nowMs: number): void {
    const delayMs = Math.min(atMs - nowMs, 2 ** 30)
    const grainMs = 1 << Math.max(0, 27 - Math.clz32(Math.max(delayMs, 0)))
    const dueMs = Math.floor((nowMs + delayMs) / grainMs) * grainMs
    sleeper.bucket?.delete(sleeper)
    sleeper.bucket = this.#buckets.get(dueMs) ?? this.#open(dueMs, nowMs)
    sleeper.bucket.add(sleeper)
  }

  clear(sleeper: Sleeper): void {
    sleeper.bucket?.delete(sleeper)
    sleeper.bucket = undefined
  }

  #open(dueMs: number, nowMs: number): Set<Sleeper> {
    const bucket = new Set<Sleeper>()
    this.#buckets.set(dueMs, bucket)
    const ring = (): void => {
      this.#buckets.delete(dueMs)
      for (const sleeper of bucket) {
        this.clear(sleeper)
        sleeper.onAlarm()
      }
    }
    setTimeout(ring, Math.max(1, Math.ceil(dueMs - nowMs))).unref()
    return bucket
  }
}
