import { checkFunction } from '../../protocol/arguments.ts'
import { type StepMessage, steps } from '../../protocol/channels.ts'
import * as context from '../../protocol/context.ts'
import { InvalidArgumentError } from '../../protocol/errors.ts'
import { FENCE_HEADER, type Fence, formatFences, type Signer } from '../../protocol/fence.ts'
import { OutcomeUnknownError } from '../../protocol/refusals.ts'
import type { Resources } from '../../protocol/resource.ts'
import { LeaseLostError, type LossReason } from '../errors.ts'
import { fencedFetch } from '../http/fetch.ts'
import {
  type Holder,
  observe,
  observeRefusal,
  type ResponseLike,
  type UnguardedRequest,
} from '../http/observe.ts'
import type { Metrics } from '../metrics.ts'
import type { LockOptions } from '../options.ts'
import { readClock } from '../timers/clock.ts'
import { formatHandle } from './handoff.ts'
import type { Hold } from './hold.ts'
import { Mutex } from './mutex.ts'

/** The right to one or more resources, for a time. */
export interface Lease extends AsyncDisposable {
  /** The fencing token of the first resource named. Each later lease on that resource gets a higher one. */
  readonly token: number
  /** Each resource's token, in the order named. */
  readonly tokens: ReadonlyMap<string, number>
  /** Aborts with a LeaseLostError when the lease is lost. A release does not abort it. */
  readonly signal: AbortSignal
  /** How long the lease is certain to last; 0 once it is lost or released. */
  readonly remainingMs: number
  /** True if it was granted by `fallback: 'local'`, and so excludes only within this process. */
  readonly degraded: boolean

  /** The `Fencing-Token` header for a guard. Never throws; empty for a semaphore's permit. */
  headers(): Record<string, string>
  /** `fetch` with the fence. Rejects if the lease is lost, and on every refusal by a guard. It is bound. */
  readonly fetch: (input: string | URL | Request, init?: RequestInit) => Promise<Response>
  /**
   * The checks of `fetch` for another HTTP client: `await lease.observe(axios.put(url, data, { headers }))`.
   * A rejection without a response counts as a write whose outcome is unknown, unless it is known to be a read.
   */
  observe<T>(request: PromiseLike<T>): Promise<T>
  observe<T extends ResponseLike>(response: T): T
  /**
   * The only way to re-enter: `fn` gets what this lease holds, with the same tokens, and any other resources are
   * taken for it. Calls that share a resource run one at a time, and the lease is not released until all have ended.
   */
  withLock<T>(resources: Resources, fn: (lease: Lease) => T, options?: LockOptions): Promise<Awaited<T>>
  /** Runs `fn` with this lease's fences in context, for a fenced pool. It neither takes nor releases anything. */
  run<T>(fn: (lease: Lease) => T): Promise<Awaited<T>>
  /** Starts the TTL again. Rejects with a LeaseLostError if it is too late. */
  renew(): Promise<void>
  /**
   * Waits for the lease's own `withLock` calls. True if the lease was still held. Never rejects. With `atOnce`, it
   * frees the lock in spite of `holdAtLeastMs`.
   */
  release(options?: { atOnce?: boolean }): Promise<boolean>
  /** Ends the lease here and leaves it in Redis, for `resume` to take over within `remainingMs`. */
  handoff(): string
}

export interface LeaseHost {
  readonly signer: Signer | undefined
  readonly metrics: Metrics | undefined
  /** How many `withLock` callbacks are running. */
  running: number
  readonly partitions: { heal(resource: string, mark: number): void }
  onLost(loss: LeaseLostError): void
  onUnguarded(request: UnguardedRequest): void
  acquire(resources: Resources, options: LockOptions | undefined, variant: { loan: Loan }): Promise<HeldLease>
}

/** What a lease from `lease.withLock` has from that lease, its lender. */
export interface Loan {
  readonly lender: HeldLease
  readonly mutexes: Mutex[]
}

/** A lease over one hold for each resource. While a `withLock` callback runs, it is also that callback's scope. */
export class HeldLease implements Lease, Holder, context.Scope {
  readonly token: number
  readonly #host: LeaseHost
  /** In the order named. It releases those that it took itself; the rest are borrowed. */
  readonly #holds: readonly Hold[]
  readonly #loan: Loan | undefined
  readonly #own: readonly Hold[]
  readonly #beganAt: number
  readonly #step: StepMessage | undefined
  #isOpen = false
  #hasEnded = false
  #loss: LeaseLostError | undefined
  #controller: AbortController | undefined
  #fences: context.FenceInContext[] | undefined
  #header: string | undefined
  /** Its own `withLock` calls, from their start to their end, and the leases of those that have one. */
  #nested: { calls: Set<Promise<unknown>>; leases: Set<HeldLease>; mutexes: Map<Hold, Mutex> } | undefined

  constructor(host: LeaseHost, holds: readonly Hold[], loan: Loan | undefined, now: number) {
    this.token = holds[0].token
    this.#host = host
    this.#holds = holds
    this.#loan = loan
    this.#own = loan ? holds.filter((hold) => !hold.lease) : holds
    this.#beganAt = now
    for (const hold of this.#own) hold.begin(this, now)
    if (loan) loan.lender.#nested?.leases.add(this)
    if (steps.hold.isHeard) {
      const [{ plan, token, fence }] = holds
      const resources = [...this.tokens.keys()]
      this.#step = steps.hold.start({ resources, owner: plan.owner, token, lease: fence.leaseId })
    }
  }

  get tokens(): ReadonlyMap<string, number> {
    return new Map(this.#holds.map((hold) => [hold.resource, hold.token]))
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController()
    if (this.remainingMs === 0 && this.#loss) this.#controller.abort(this.#loss)
    return this.#controller.signal
  }

  get remainingMs(): number {
    return Math.ceil(this.#remainingAt(readClock()))
  }

  get degraded(): boolean {
    return this.#holds.some(({ entry }) => entry.partition.group.isStandIn)
  }

  get isOpen(): boolean {
    return this.#isOpen
  }

  /** For deadlock detection. */
  get held(): { holds: readonly Hold[]; loan: Loan | undefined } {
    return { holds: this.#holds, loan: this.#loan }
  }

  /** Whether it is that lease, or descends from it by `lease.withLock`. */
  isWithin(lease: HeldLease): boolean {
    return this === lease || (this.#loan?.lender.isWithin(lease) ?? false)
  }

  get fences(): readonly context.FenceInContext[] {
    this.#fences ??= [...(this.#loan?.lender.fences ?? []), ...fencesOf(this.#own)]
    return this.#fences
  }

  headers(): Record<string, string> {
    this.#header ??= formatFences(fencesOf(this.#holds), this.#host.signer)
    return this.#header ? { [FENCE_HEADER]: this.#header } : {}
  }

  get fetch(): typeof fetch {
    return (input, init) => fencedFetch(this, input, init)
  }

  observe<T>(request: PromiseLike<T>): Promise<T>
  observe<T extends ResponseLike>(response: T): T
  observe(subject: PromiseLike<unknown> | ResponseLike): unknown {
    return observe(this, subject)
  }

  /**
   * The leases of this coordinator whose callbacks enclose the running code, outermost first. Emitters, timers and
   * queues carry that context into unrelated code, so it never lets a caller into a lock.
   */
  static enclosing(host: LeaseHost): HeldLease[] {
    const encloses = (scope: object) => scope instanceof HeldLease && scope.#isOpen && scope.#host === host
    return context.currentScopes().filter(encloses) as HeldLease[]
  }

  /** The body of every `withLock`: takes a lease, runs `fn` in its scope, and releases it. */
  static async use<T>(take: () => Promise<HeldLease>, fn: (lease: Lease) => T): Promise<Awaited<T>> {
    checkFunction('fn', fn)
    const lease = await take()
    let result: Awaited<T>
    lease.#isOpen = true
    lease.#host.running++
    try {
      result = await context.workInScopes(context.enterScope(lease), fn, lease)
      if (!lease.#loss) lease.spendHandle()
    } catch (error) {
      // As from `guard.run` in this process.
      if (error instanceof OutcomeUnknownError) observeRefusal(lease, error)
      throw error
    } finally {
      while (lease.#nested?.calls.size) await Promise.allSettled(lease.#nested.calls)
      lease.#isOpen = false
      lease.#host.running--
      context.leaveScope(lease)
      await lease.#release()
    }
    if (lease.#loss) throw lease.#loss.withResult(result)
    return result
  }

  async run<T>(fn: (lease: Lease) => T): Promise<Awaited<T>> {
    checkFunction('fn', fn)
    this.assertHeld()
    const scope = { fences: this.fences, isOpen: true }
    try {
      return await context.workInScopes(context.enterScope(scope), fn, this)
    } finally {
      scope.isOpen = false
      context.leaveScope(scope)
    }
  }

  withLock<T>(resources: Resources, fn: (lease: Lease) => T, options?: LockOptions): Promise<Awaited<T>> {
    this.#nested ??= { calls: new Set(), leases: new Set(), mutexes: new Map() }
    const { calls } = this.#nested
    const loan: Loan = { lender: this, mutexes: [] }
    const call = HeldLease.use(() => this.#host.acquire(resources, options, { loan }), fn)
    calls.add(call)
    return call.finally(() => {
      calls.delete(call)
      for (const mutex of loan.mutexes) mutex.unlock()
    })
  }

  /** What a nested call may borrow: the hold of the nearest lease that has the resource, and its mutex there. */
  lend(resource: string): { hold: Hold; mutex: Mutex } | undefined {
    const hold = this.#holds.find((each) => each.resource === resource)
    if (!hold || !this.#nested) return this.#loan?.lender.lend(resource)
    const mutex = this.#nested.mutexes.get(hold) ?? new Mutex(resource, hold.entry.id)
    this.#nested.mutexes.set(hold, mutex)
    return { hold, mutex }
  }

  async renew(): Promise<void> {
    this.assertHeld()
    await Promise.all(this.#holds.map((hold) => hold.renew())).finally(() => this.assertHeld())
  }

  /** From here on, the end of a resumed lease frees the lock, and does not hand it back. */
  spendHandle(): this {
    for (const { entry } of this.#own) if (entry.handBackAs) entry.handBackAs = undefined
    return this
  }

  async release(options?: { atOnce?: boolean }): Promise<boolean> {
    this.spendHandle()
    if (options?.atOnce) for (const hold of this.#own) hold.keepUntil = 0
    if (this.#nested?.calls.size) {
      const released = Promise.allSettled(this.#nested.calls).then(() => this.release())
      // From within one of those calls, waiting for them would never end.
      const isWithin = HeldLease.enclosing(this.#host).some((lease) => lease.#loan?.lender.isWithin(this))
      return isWithin ? this.remainingMs > 0 : released
    }
    if (this.#hasEnded) return false
    await this.#release()
    return !this.#loss
  }

  #release(): Promise<unknown> | undefined {
    if (this.#hasEnded) return undefined
    const now = readClock()
    const own = this.#own
    // This declares a loss that is due.
    this.#remainingAt(now)
    this.#end()
    if (own.length > 0) this.#host.metrics?.held(own[0].resource, now - this.#beganAt)
    return own.length === 1 ? own[0].release(now) : Promise.all(own.map((hold) => hold.release(now)))
  }

  #end(): void {
    this.#hasEnded = true
    if (!this.#loss) steps.hold.end(this.#step)
    if (this.#loan) this.#loan.lender.#nested?.leases.delete(this)
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.release()
  }

  handoff(): string {
    this.assertHeld()
    if (this.#own.length < this.#holds.length || this.#nested?.calls.size) {
      throw new InvalidArgumentError('A lease cannot be handed off while lease.withLock has re-entered it')
    }
    if (this.degraded) throw new InvalidArgumentError('A degraded lease cannot leave its process')
    this.#end()
    for (const hold of this.#holds) hold.end()
    return formatHandle(this.#holds)
  }

  #remainingAt(now: number): number {
    if (this.#hasEnded || this.#loss) return 0
    let least = this.#loan ? this.#loan.lender.#remainingAt(now) : Infinity
    for (const hold of this.#own) least = Math.min(least, hold.remainingMs(now))
    return least
  }

  assertHeld(): void {
    if (this.remainingMs > 0) return
    const { resource } = this.#holds[0]
    throw this.#loss ?? new LeaseLostError(resource, 'released', 'it was released or handed off')
  }

  /** For what a request found out. It concerns the fences, so whoever lent one loses it too. */
  lose(reason: LossReason, why: string, cause: unknown): void {
    const loss = new LeaseLostError(this.#holds[0].resource, reason, why, cause)
    for (const hold of this.#holds) hold.lose(loss)
  }

  heal(mark: number): void {
    for (const hold of this.#holds) this.#host.partitions.heal(hold.resource, mark)
  }

  onUnguarded(request: Omit<UnguardedRequest, 'resource'>): void {
    this.#host.onUnguarded({ resource: this.#holds[0].resource, ...request })
  }

  onLoss(loss: LeaseLostError): void {
    if (this.#loss) return
    this.#loss = loss
    if (!this.#hasEnded) steps.hold.end(this.#step, loss)
    for (const hold of this.#own) hold.lose(loss)
    for (const lease of this.#nested?.leases ?? []) lease.onLoss(loss)
    if (this.#own.length > 0) this.#host.onLost(loss)
    // The signal's listeners must not inherit the fences of whichever call noticed the loss.
    context.unfenced(() => this.#controller?.abort(loss))
  }
}

/** A semaphore's permit has no fence. */
function fencesOf(holds: readonly Hold[]): Fence[] {
  return holds.filter((hold) => !hold.plan.permits).map((hold) => hold.fence)
}
