import { randomBytes } from 'node:crypto'
import { type StaleMessage, staleChannel } from '../protocol/channels.ts'
import { restContext, unfenced } from '../protocol/context.ts'
import { type Signer, signerOf } from '../protocol/fence.ts'
import type { Resources } from '../protocol/resource.ts'
import { nextTick, performance, sleep } from '../protocol/time.ts'
import { Acquisition, type AcquisitionHost, type Variant } from './acquiring/acquisition.ts'
import { Fallback } from './acquiring/fallback.ts'
import { Heartbeat } from './acquiring/heartbeat.ts'
import { Pace } from './acquiring/pace.ts'
import { Waiter } from './acquiring/waiter.ts'
import { Deadlocks } from './deadlocks/detector.ts'
import { processRedis } from './engines/embedded.ts'
import { openEngine } from './engines/open.ts'
import type { LeaseLostError } from './errors.ts'
import { observed, type UnguardedRequest } from './http/observe.ts'
import { Entries, type Entry } from './lease/entries.ts'
import { Hold } from './lease/hold.ts'
import type { HeldLease } from './lease/lease.ts'
import { createMetrics, type Metrics } from './metrics.ts'
import { type CoordinatorOptions, defaultPlanOf, type LockOptions, type Plan, planWith } from './options.ts'
import * as codec from './script/codec.ts'
import type { Subscriber } from './script/engine.ts'
import { type BatchListener, type Partition, Partitions } from './script/partitions.ts'
import { Alarms } from './timers/alarms.ts'
import { readClock } from './timers/clock.ts'

export interface CoordinatorEvents {
  /** An entry that this coordinator's calls added to the audit log. */
  audit: [entry: codec.AuditEntry]
  /** One of this coordinator's leases was lost. */
  lost: [error: LeaseLostError]
  /** A fenced request succeeded, and its answer shows no sign of a guard. */
  unguarded: [request: UnguardedRequest]
  /** With `fallback`: locks have moved to this process, or back to Redis. */
  degraded: []
  recovered: []
}

type Emit = <Name extends keyof CoordinatorEvents>(name: Name, ...args: CoordinatorEvents[Name]) => void

const LAST_RELEASES_MS = 1500

/** Held weakly, so that a coordinator that is never closed can still be collected. */
const sessions = new Map<string, WeakRef<Session>>()
const whenCollected = new FinalizationRegistry((id: string) => sessions.delete(id))

staleChannel.subscribe((published) => {
  const message = published as StaleMessage
  observed.add(message.error)
  sessions.get(message.fence.leaseId.split('.')[0])?.deref()?.onStale(message)
})

/** Wires one coordinator's parts together. Each of them sees it only through an interface of its own. */
export class Session implements AcquisitionHost, Subscriber, BatchListener {
  readonly id = randomBytes(9).toString('base64url')
  readonly alarms = new Alarms((ms) => this.metrics?.paused(ms))
  readonly pace = new Pace(this.alarms)
  readonly entries = new Entries(this.id, this.alarms)
  readonly deadlocks: Deadlocks = new Deadlocks(this)
  readonly defaults: Plan
  readonly prefix: string
  readonly signer: Signer | undefined
  readonly partitions: Partitions
  readonly fallback: Fallback | undefined
  readonly metrics: Metrics | undefined
  readonly emit: Emit
  state: AcquisitionHost['state'] = 'open'
  running = 0
  readonly #heartbeats = new Map<Partition, Heartbeat>()

  constructor(options: CoordinatorOptions, emit: Emit) {
    this.defaults = defaultPlanOf(options)
    this.prefix = options.prefix ?? 'fencepost'
    this.signer = options.secret === undefined ? undefined : signerOf(options.secret)
    // Listeners run later and with no fence in context, so that they cannot break a lock.
    this.emit = (name, ...args) => nextTick(unfenced, () => emit(name, ...args))
    this.partitions = new Partitions(openEngine(options, this), this)
    this.fallback = options.fallback && new Fallback(this, processRedis.connect(this))
    const gauges = {
      held: () => this.#entriesOf(Hold).length,
      waiting: () => this.#entriesOf(Waiter).length,
      degraded: () => (this.fallback?.isActive ? 1 : 0),
    }
    this.metrics = options.registry && createMetrics(options.registry, gauges, options.metricsGroup)
    sessions.set(this.id, new WeakRef(this))
    whenCollected.register(this, this.id)
  }

  acquire(resources: Resources, options: LockOptions | undefined, variant?: Variant): Promise<HeldLease> {
    return new Acquisition(this, resources, planWith(this.defaults, options), variant).take()
  }

  heartbeatOf(partition: Partition): Heartbeat {
    const heartbeat = this.#heartbeats.get(partition) ?? new Heartbeat(this.alarms, partition)
    this.#heartbeats.set(partition, heartbeat)
    return heartbeat
  }

  get isIdle(): boolean {
    return this.alarms.isIdle && this.partitions.inFlight === 0
  }

  onHandshake(ms: number): void {
    this.pace.measure(ms, readClock(), Infinity)
  }

  /** With Redis down, the entry is still emitted. */
  note(note: codec.Note): void {
    if (note.type === 'deadlock') this.metrics?.count('deadlocks')
    const noted = this.partitions.of(note.resource).askOnce(codec.targetOf(note.resource), codec.note(note))
    noted.catch(() => this.onAudit({ ...note, at: new Date() }))
  }

  onNotice(text: string): void {
    const { address, notice } = codec.decodeNotice(text)
    this.entries.at(address)?.owner?.onNotice(notice)
  }

  onResubscribed(): void {
    // Oldest first, so that waiters keep their order if Redis has lost the queue.
    const entries = this.entries.all().sort((a, b) => a.serial - b.serial)
    for (const { owner } of entries) owner?.onNotice({ type: 'missed' })
  }

  /** A guard or a fenced pool in this process has refused a fence that this coordinator issued. */
  onStale({ fence, error }: StaleMessage): void {
    this.partitions.heal(fence.resource, Number(error.mark))
    const hold = this.entries.at(fence.leaseId)?.owner
    if (hold instanceof Hold && hold.resource === fence.resource && hold.token === fence.token) {
      hold.loseTo('refused', 'a guard has seen a higher token', error)
    }
  }

  onHealed(): void {
    this.metrics?.count('token_heals')
  }

  onAudit(entry: codec.AuditEntry): void {
    this.emit('audit', entry)
  }

  onLost(loss: LeaseLostError): void {
    this.metrics?.lost(loss.reason)
    this.emit('lost', loss)
  }

  onUnguarded(request: UnguardedRequest): void {
    this.metrics?.count('unguarded_requests')
    this.emit('unguarded', request)
  }

  async close(timeoutMs: number): Promise<void> {
    this.state = 'draining'
    for (const { owner } of this.#entriesOf(Waiter)) owner?.onClose()
    await within(timeoutMs, () => this.running === 0)
    this.state = 'closed'
    // Waiters go first, so that no release serves one.
    for (const { owner } of this.#entriesOf(Waiter)) owner?.onClose()
    for (const { owner } of this.#entriesOf(Hold)) owner?.onClose()
    await within(LAST_RELEASES_MS, () => this.alarms.isIdle)
    this.partitions.close()
    this.fallback?.local.close()
    this.metrics?.close()
    restContext()
  }

  #entriesOf(kind: typeof Hold | typeof Waiter): Entry[] {
    return this.entries.all().filter(({ owner }) => owner instanceof kind)
  }
}

async function within(limitMs: number, isDone: () => boolean): Promise<void> {
  const deadline = performance.now() + limitMs
  do await sleep(1)
  while (!isDone() && performance.now() < deadline)
}
