// This coordinator's entries in the locks' queues: where their notices go, and how they are removed.
import { setTimeout } from '../../protocol/time.ts'
import {
  handBack,
  keep,
  type Notice,
  RELEASE,
  RELEASE_AGAIN,
  type Request,
  release,
  type Target,
  targetOf,
} from '../script/codec.ts'
import { backoffMs } from '../script/engine.ts'
import type { Caller, Partition } from '../script/partitions.ts'
import type { Alarm, Alarms } from '../timers/alarms.ts'
import { readClock } from '../timers/clock.ts'

/** How long a caller waits for its release. After that, it goes on in the background. */
const PATIENCE_MS = 1000

export interface Entry extends Target {
  readonly resource: string
  readonly partition: Partition
  readonly serial: number
  /** The address for its notices, if that is not the lease id. */
  readonly via: string | undefined
  /** After a resume: the handle's lease id. While it is set, a release hands the entry back under that id. */
  handBackAs?: string
  /** Its waiter, and from the grant on its hold. */
  owner: { onNotice(notice: Notice): void; onClose(): void; onVanished?(): void } | undefined
  /**
   * The entry right behind it, if that is this coordinator's too. It asks in the same batch as the release, so
   * that the hand-off takes one round trip and no notice.
   */
  successor: Entry | undefined
}

/**
 * Finds an entry by its address, "<coordinator id>.<serial>". Serials are picked to fall on free slots of an array,
 * because a Map that gains and loses a key for every lock costs a quarter of the throughput.
 */
export class Entries {
  readonly #id: string
  readonly #alarms: Alarms
  #slots: (Entry | undefined)[] = new Array(1024).fill(undefined)
  #count = 0
  #serial = 0

  constructor(coordinatorId: string, alarms: Alarms) {
    this.#alarms = alarms
    this.#id = coordinatorId
  }

  /** The address is also the lease id, unless the caller brings one. */
  add(resource: string, partition: Partition, leaseId: string | undefined): Entry {
    if (++this.#count * 2 > this.#slots.length) this.#grow()
    do this.#serial++
    while (this.#slots[this.#slotOf(this.#serial)])
    const serial = this.#serial
    const address = `${this.#id}.${serial}`
    const { field, id } = targetOf(resource, leaseId ?? address)
    const via = leaseId && address
    const entry = { resource, field, id, partition, serial, via, owner: undefined, successor: undefined }
    this.#slots[this.#slotOf(serial)] = entry
    return entry
  }

  at(address: string): Entry | undefined {
    const serial = address.startsWith(this.#id) ? Number(address.slice(this.#id.length + 1)) : 0
    const entry = this.#slots[this.#slotOf(serial)]
    return entry?.serial === serial ? entry : undefined
  }

  delete(entry: Entry): void {
    if (this.#slots[this.#slotOf(entry.serial)] !== entry) return
    this.#slots[this.#slotOf(entry.serial)] = entry.successor = undefined
    this.#count--
  }

  /**
   * Removes the entry from Redis, and keeps trying until it would have expired anyway. Never rejects. If Redis, asked
   * once and in time, did not have it, the owner hears of that first. `plain` is the request for an ordinary entry.
   */
  release(
    entry: Entry,
    plain: Request<boolean>,
    expiresAt: number,
    startedAt: number,
    keepMs = 0,
  ): Promise<void> {
    const { partition, via, handBackAs } = entry
    const request = handBackAs ? handBack(handBackAs) : keepMs > 0 ? keep(keepMs) : via ? release(via) : plain
    const again = request === RELEASE ? RELEASE_AGAIN : request
    return new Promise((resolve) => {
      let failures = 0
      const settle = (): void => {
        this.#alarms.clear(call)
        resolve()
      }
      const call: Alarm & Caller<boolean> = {
        bucket: undefined,
        index: 0,
        onAlarm: settle,
        onReply(wasThere, _sentAt, now) {
          if (!wasThere && call.bucket && failures === 0 && now < expiresAt) entry.owner?.onVanished?.()
          settle()
        },
        onFailure() {
          const now = readClock()
          const isFutile = now >= expiresAt || partition.group.isClosed
          if (++failures > 2 || isFutile) settle()
          // Ever more rarely, so that releases do not pile up in a long outage.
          const delayMs = Math.max(backoffMs(failures), (now - startedAt - PATIENCE_MS) / 2)
          if (!isFutile) setTimeout(() => partition.send(entry, again, call), delayMs).unref()
        },
      }
      this.#alarms.set(call, startedAt + PATIENCE_MS, startedAt)
      partition.send(entry, request, call)
    })
  }

  all(): Entry[] {
    return this.#slots.filter((entry) => entry !== undefined)
  }

  #slotOf(serial: number): number {
    return serial & (this.#slots.length - 1)
  }

  /** Serials that differ modulo a length also differ modulo twice that length. */
  #grow(): void {
    const all = this.all()
    this.#slots = new Array(this.#slots.length * 2).fill(undefined)
    for (const entry of all) this.#slots[this.#slotOf(entry.serial)] = entry
  }
}
