// Random operations, crashes, late notices, failovers and clock moves over every kind of lock, on the real script
// and a simulated clock.
import fc from 'fast-check'
import { afterEach, expect, test, vi } from 'vitest'
import { createCoordinator } from '../../coordinator/index.ts'
import { EngineFailure } from '../../coordinator/script/engine.ts'
import { ControlledRedis } from '../../testing/engine.ts'
import { gate, listAll } from './helpers.ts'

// The library keeps real time whatever a test fakes. Here it must follow the simulated clock.
vi.mock('../../protocol/time.ts', async (original) => ({
  ...(await original()),
  ...Object.fromEntries(
    ['setTimeout', 'setInterval', 'clearTimeout', 'clearInterval'].map((name) => [
      name,
      (...args) => globalThis[name](...args),
    ]),
  ),
  performance: { now: () => performance.now() },
  wallClock: { now: () => Date.now() },
}))

const TTL_MS = 6000
const PERMITS = 4
const realTimeout = setTimeout

const index = fc.nat(30)
const request = fc.oneof(
  fc.record({
    resources: fc.subarray(['a', 'b'], { minLength: 1 }),
    mode: fc.constantFrom('exclusive', 'shared'),
  }),
  fc.record({ resources: fc.constant(['a']), mode: fc.constantFrom('exclusive', 'shared') }),
  fc.record({
    resources: fc.constant(['pool']),
    permits: fc.constant(PERMITS),
    weight: fc.integer({ min: 1, max: 3 }),
  }),
)
const step = fc.oneof(
  { weight: 8, arbitrary: fc.tuple(fc.constant('acquire'), index, request, fc.boolean()) },
  { weight: 4, arbitrary: fc.tuple(fc.constant('release'), index) },
  fc.tuple(fc.constantFrom('abort', 'revoke', 'handoff', 'crash'), index),
  fc.tuple(fc.constantFrom('abort', 'revoke', 'handoff', 'crash'), index),
  fc.tuple(fc.constant('delayNotices'), index),
  fc.tuple(fc.constant('loseRelease'), index, fc.boolean()),
  fc.tuple(fc.constant('pass'), fc.constantFrom(100, 700, 2500, 7000)),
  fc.tuple(fc.constant('stepClock'), fc.constantFrom(-3_600_000, -3000, 3000, 3_600_000)),
)

/**
 * Lets a process crash: from then on nothing that it sends arrives, and nothing reaches it. A link's notices can be
 * held back, and a failover brings up a copy that lacks the latest calls.
 */
class CrashableRedis extends ControlledRedis {
  log = []
  copies = 0
  directGrants = 0

  connect(owner) {
    const link = { crashed: false, owner }
    const onNotice = (text) => {
      if (text.includes(' granted ')) this.directGrants++
      if (link.delayed) link.delayed.push(text)
      else owner.onNotice(text)
    }
    const engine = super.connect({ id: owner.id, prefix: owner.prefix, onNotice })
    this.lastLink = Object.assign(link, { close: engine.close })
    const run = (...args) => {
      if (link.crashed) return new Promise(() => {})
      const { lostReply } = link
      link.lostReply = undefined
      return engine.run(...args).then((reply) => lostReply ?? reply)
    }
    return { ...engine, run }
  }

  evaluate(script, prefix, batch) {
    this.script = script
    const onCopy = (key, ...call) => {
      this.log.push(call)
      return script(`copy${this.copies}`, ...call).replaceAll(`\rcopy${this.copies}:`, `\r${key}:`)
    }
    return super.evaluate(onCopy, prefix, batch)
  }

  failOver(callsKept) {
    this.copies++
    this.log.length = callsKept
    for (const call of this.log) this.script(`copy${this.copies}`, ...call)
  }
}

const conflict = (x, y) =>
  x.resources.some((name) => y.resources.includes(name)) && [x.mode, y.mode].includes('exclusive')

class World {
  calls = []
  highest = new Map()
  faults = []

  constructor(redis, prefix) {
    Object.assign(this, { redis, prefix })
    this.processes = [this.boot(), this.boot(), this.boot()]
  }

  boot() {
    const locks = createCoordinator({
      redis: this.redis,
      prefix: this.prefix,
      ttlMs: TTL_MS,
      waitMs: Infinity,
      maxHoldMs: Infinity,
    })
    return { locks, link: this.redis.lastLink }
  }

  get waiting() {
    return this.calls.filter((call) => call.pending && !call.process.link.crashed)
  }

  /** A crashed holder counts until its lease ends, unless Redis's clock has jumped past it. */
  get holding() {
    return this.calls.filter(
      (call) => call.lease?.remainingMs > 0 && !(call.process.link.crashed && call.jumped),
    )
  }

  granted(call, lease) {
    const rivals = this.holding
    if (rivals.some((other) => conflict(call, other))) this.faults.push('conflicting holders')
    if ([call, ...rivals].reduce((sum, { weight = 0 }) => sum + weight, 0) > PERMITS)
      this.faults.push('too many permits')
    // Order is promised per resource, to waiters whose entries have not been made to expire.
    const passed = this.waiting.filter(
      (other) =>
        other.order < call.order &&
        other.resources.length === 1 &&
        !other.jumped &&
        !other.late &&
        !call.resumed,
    )
    if (call.resources.length === 1 && passed.some((other) => conflict(call, other)))
      this.faults.push('out of order')
    for (const [name, token] of lease.tokens) {
      const { any = 0, exclusive = 0 } = this.highest.get(name) ?? {}
      if (token <= (call.mode === 'exclusive' ? any : exclusive)) this.faults.push('a token did not rise')
      this.highest.set(name, {
        any: Math.max(any, token),
        exclusive: call.mode === 'exclusive' ? token : exclusive,
      })
    }
    call.lease = lease
    lease.signal.onabort = () => {
      const hasCause = call.jumped || call.process.link.crashed || lease.signal.reason.reason === 'revoked'
      if (!hasCause) this.faults.push(`a lease was lost: ${lease.signal.reason.message}`)
    }
  }

  track(call, promise) {
    const late = Boolean(call.process.link.delayed)
    this.calls.push(Object.assign(call, { order: this.calls.length, pending: true, late }))
    promise
      .finally(() => Object.assign(call, { pending: false }))
      .then((lease) => lease && this.granted(call, lease))
      .catch((error) => error === 'aborted' || this.faults.push(String(error)))
  }

  acquire(i, { resources, ...options }, mayWait) {
    const process = this.processes[i % 3]
    const controller = new AbortController()
    const promise = process.locks[mayWait || i % 2 ? 'acquire' : 'tryAcquire'](resources, {
      ...options,
      signal: controller.signal,
    })
    this.track({ process, controller, resources, ...options }, promise)
  }

  liveHolder(i) {
    const live = this.holding.filter((call) => !call.process.link.crashed)
    return live[i % live.length]
  }

  release = (i) => this.liveHolder(i)?.lease.release()
  abort = (i) => this.waiting[i % this.waiting.length]?.controller.abort('aborted')

  async revoke(i) {
    const call = this.liveHolder(i)
    if (!call || call.process.link.delayed || call.failedOver) return
    const revoked = await this.processes[i % 3].locks.revoke(call.resources[0], {
      token: call.lease.token,
      reason: 'x',
    })
    if (!revoked || !call.lease.signal.aborted) this.faults.push('a revocation missed')
  }

  handoff(i) {
    const call = this.liveHolder(i)
    const process = this.processes[i % 3]
    if (call && !call.failedOver)
      this.track(
        { ...call, process, lease: undefined, resumed: true },
        process.locks.resume(call.lease.handoff()),
      )
  }

  crash(i) {
    Object.assign(this.processes[i % 3].link, { crashed: true }).close()
    this.processes[i % 3] = this.boot()
  }

  /** Until the next passage of time has ended. */
  delayNotices(i) {
    const process = this.processes[i % 3]
    process.link.delayed ??= []
    for (const call of this.calls) call.late ||= call.process === process
  }

  async deliverNotices() {
    for (const { link } of this.processes) {
      const { delayed = [] } = link
      link.delayed = undefined
      for (const text of delayed) link.owner.onNotice(text)
    }
    await settle()
  }

  /** A release waits for no replica, so a failover may lose it, with the grant that it made to a standing claim. */
  async loseRelease(i, isRepeated) {
    const call = this.liveHolder(i)
    if (!call || call.resources.length > 1) return
    const { log } = this.redis
    const before = log.length
    const failure = gate()
    if (isRepeated) call.process.link.lostReply = failure.then((error) => Promise.reject(error))
    call.lease.release()
    await settle()
    // Any request for a lock has waited for the replica, which then has all that came before it.
    this.redis.failOver(Math.max(before, log.findLastIndex(([batch]) => batch.includes('acquire ')) + 1))
    for (const each of this.calls) each.failedOver = true
    if (!isRepeated) return
    await this.pass(500)
    failure.open(new EngineFailure('The primary has failed', true))
    await settle()
  }

  async stepClock(ms) {
    await this.deliverNotices()
    this.redis.clockOffsetMs += ms
    if (ms < 0) return
    for (const call of this.calls) call.jumped = true
    await Promise.all(
      this.holding.map((call) => call.process.link.crashed || call.lease.renew().catch(() => {})),
    )
  }

  async pass(ms) {
    for (let passed = 0; passed < ms; passed += 100) {
      vi.advanceTimersByTime(100)
      await settle()
    }
    await this.deliverNotices()
  }
}

/** Four callers queue in three processes. The first one's short hold makes the third leave a standing claim. */
const UP_TO_A_CLAIM = [
  ...[0, 1, 2, 3].map((i) => ['acquire', i, { resources: ['a'], mode: 'exclusive' }, true]),
  ['release', 0],
]
const EXAMPLES = [
  [...UP_TO_A_CLAIM.slice(0, 2), ['delayNotices', 1], ['release', 0], ['pass', 7000]],
  [...UP_TO_A_CLAIM, ['loseRelease', 0, true], ['pass', 2500]],
  [...UP_TO_A_CLAIM, ['delayNotices', 0], ['loseRelease', 0, true], ['pass', 2500]],
  [...UP_TO_A_CLAIM, ['loseRelease', 0, false], ['pass', 7000]],
  [...UP_TO_A_CLAIM, ['delayNotices', 2], ['release', 0], ['pass', 700], ['crash', 2], ['pass', 7000]],
]

async function settle() {
  for (let i = 0; i < 12; i++) await new Promise(setImmediate)
}

afterEach(() => vi.useRealTimers())

test('exclusion, permits, order and rising tokens hold, and everyone is served in the end', async () => {
  const redis = new CrashableRedis()
  await createCoordinator({ redis }).inspect('load the script')
  vi.useFakeTimers({
    toFake: ['setTimeout', 'setInterval', 'clearTimeout', 'clearInterval', 'Date', 'performance'],
  })
  let [runs, grants] = [0, 0]

  const property = fc.asyncProperty(fc.array(step, { minLength: 20, maxLength: 60 }), async (steps) => {
    redis.clockOffsetMs = 0
    redis.failOver(0)
    const world = new World(redis, `run${runs++}`)
    for (const [name, ...args] of steps) {
      await world[name](...args)
      await settle()
    }
    for (let round = 0; round < 600 && (world.waiting.length > 0 || world.liveHolder(0)); round++) {
      // An offer lapses in 100 ms, so the waiters get to answer before time passes.
      while (world.liveHolder(0)) await world.release(0).then(settle)
      await world.pass(100)
      // A set of resources that lost one tries again after a real pause.
      if (round % 20 === 19) await new Promise((resolve) => realTimeout(resolve, 25))
    }
    expect([world.faults, world.waiting]).toEqual([[], []])
    // After a step back, the partition's clock goes on only from its next call.
    await world.processes[0].locks.inspect('a')
    await world.pass(TTL_MS + 2500)
    expect(await listAll(world.processes[0].locks)).toEqual([])
    grants += world.calls.filter((call) => call.lease).length
    vi.clearAllTimers()
  })
  await fc.assert(property, {
    examples: EXAMPLES.map((steps) => [steps]),
    seed: Number(process.env.SEED ?? 20),
    numRuns: Number(process.env.RUNS ?? 150),
  })
  expect(grants).toBeGreaterThan(runs * 5)
  expect(redis.directGrants).toBeGreaterThan(runs / 10)
})
