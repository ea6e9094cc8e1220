import { restContext } from '../../protocol/context.ts'
import { clearInterval, clearTimeout, setInterval, setTimeout } from '../../protocol/time.ts'
import { readClock } from './clock.ts'

const HEARTBEAT_MS = 50
/** A gap between heartbeats counts as a pause from this length on. */
const PAUSE_MS = 2 * HEARTBEAT_MS

/** Something that can be woken. The fields are for Alarms alone. */
export interface Alarm {
  bucket: Alarm[] | undefined
  index: number
  /** May come early, by a sixteenth of the delay at most. */
  onAlarm(now: number): void
}

/**
 * A few timers for any number of leases. A far alarm is rounded down more than a near one, so there are never more
 * than a few hundred buckets, and leases of one age renew in one batch.
 *
 * This is also the one place that keeps the process alive. Every wait, hold and release has an alarm set for as
 * long as it lasts, and the heartbeat runs while there is one. No other timer or socket is referenced.
 */
export class Alarms {
  readonly #buckets = new Map<number, { alarms: Alarm[]; timer: NodeJS.Timeout }>()
  readonly #onPause: (ms: number) => void
  #pending = 0
  #heartbeat: NodeJS.Timeout | undefined
  #lastBeatAt = 0
  #lastPause = { ms: 0, endedAt: 0 }

  constructor(onPause: (ms: number) => void) {
    this.#onPause = onPause
  }

  get isIdle(): boolean {
    return this.#pending === 0
  }

  /** Sets or moves the alarm. Times are those of `readClock`. */
  set(alarm: Alarm, at: number, now: number): void {
    const delayMs = Math.min(at - now, 2 ** 30)
    const grainMs = 1 << Math.max(0, 27 - Math.clz32(Math.max(delayMs, 0)))
    const dueAt = Math.floor((now + delayMs) / grainMs) * grainMs
    this.clear(alarm)
    alarm.bucket = this.#buckets.get(dueAt)?.alarms ?? this.#schedule(dueAt, [], now)
    alarm.index = alarm.bucket.push(alarm) - 1
    this.#addPending(now)
  }

  clear(alarm: Alarm): void {
    const { bucket, index } = alarm
    if (!bucket) return
    this.#pending--
    alarm.bucket = undefined
    const last = bucket.pop() as Alarm
    if (last === alarm) return
    bucket[index] = last
    last.index = index
  }

  /** For work that has no alarm of its own. */
  keepAliveDuring<T>(work: Promise<T>): Promise<T> {
    this.#addPending(readClock())
    return work.finally(() => this.#pending--)
  }

  /** The length of this process's latest pause that ended after `since`, to within one heartbeat; or 0. */
  pauseSince(since: number, now = readClock()): number {
    const gapMs = this.#heartbeat ? now - this.#lastBeatAt : 0
    if (gapMs >= PAUSE_MS) return Math.round(gapMs)
    return this.#lastPause.endedAt > since ? this.#lastPause.ms : 0
  }

  #schedule(dueAt: number, alarms: Alarm[], now: number): Alarm[] {
    const ring = (): void => {
      this.#buckets.delete(dueAt)
      for (const alarm of [...alarms]) {
        if (alarm.bucket !== alarms) continue
        this.clear(alarm)
        alarm.onAlarm(readClock())
      }
    }
    clearTimeout(this.#buckets.get(dueAt)?.timer)
    this.#buckets.set(dueAt, { alarms, timer: setTimeout(ring, Math.max(1, Math.ceil(dueAt - now))).unref() })
    return alarms
  }

  #addPending(now: number): void {
    this.#pending++
    if (this.#heartbeat) return
    this.#lastBeatAt = now
    this.#heartbeat = setInterval(() => this.#beat(), HEARTBEAT_MS)
  }

  #beat(): void {
    const now = readClock()
    const gapMs = now - this.#lastBeatAt
    this.#lastBeatAt = now
    if (gapMs >= PAUSE_MS) {
      this.#lastPause = { ms: Math.round(gapMs), endedAt: now }
      this.#onPause(gapMs)
      // If the host slept, Node's timers stood still, and would now ring late.
      for (const [dueAt, { alarms }] of this.#buckets) this.#schedule(dueAt, alarms, now)
    }
    restContext()
    if (!this.isIdle) return
    clearInterval(this.#heartbeat)
    this.#heartbeat = undefined
    for (const { timer } of this.#buckets.values()) clearTimeout(timer)
    this.#buckets.clear()
  }
}
