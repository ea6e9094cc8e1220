import { Counter, Gauge, Histogram, type Registry } from 'prom-client'
import type { Client } from './client.ts'
import type { LeaseLostError } from './errors.ts'

const MAX_GROUPS = 20
/** A shorter gap is ordinary load. */
const PAUSE_MS = 250
const SECONDS = [0.001, 0.005, 0.025, 0.1, 0.5, 2, 10, 20, 60, 600]
const OUTCOMES =
  'acquired busy lock_timeout aborted deadlock queue_full unavailable closed invalid_argument lease_lost'
const REASONS = 'expired unreachable paused hold-limit revoked refused unknown-write closed'

type Event = keyof ReturnType<typeof register>['events']

/** The series of one registry, which any number of coordinators share. */
function register(registry: Registry) {
  const clients = new Set<Client>()
  const named = (name: string, help: string) => ({ name: `fencepost_${name}`, help, registers: [registry] })
  const counter = (name: string, help: string, ...labelNames: string[]): Counter =>
    new Counter({ ...named(`${name}_total`, help), labelNames })
  const histogram = (name: string, help: string): Histogram =>
    new Histogram({ ...named(`${name}_seconds`, help), labelNames: ['group'], buckets: SECONDS })
  const gauge = (name: string, help: string, read: (client: Client) => number): Gauge =>
    new Gauge({
      ...named(name, help),
      collect() {
        this.set([...clients].reduce((sum, client) => sum + read(client), 0))
      },
    })

  gauge('held', 'Resources that this process holds.', (client) => client.parties.holders().length)
  gauge('waiting', 'Resources that this process waits for.', (client) => client.parties.waiters().length)
  gauge('degraded', 'Coordinators that have fallen back to local locks.', (client) =>
    client.fallback?.active ? 1 : 0,
  )
  const renewals = counter('renewals', 'Renewals, by outcome.', 'outcome')
  const losses = counter('losses', 'Leases lost, by reason.', 'reason')
  const events = {
    renewalsOk: renewals.labels('ok'),
    renewalsFailed: renewals.labels('failed'),
    renewalsLost: renewals.labels('lost'),
    conflicts: counter('conflicts', 'Acquisitions that had to queue.'),
    deadlocks: counter('deadlocks', 'Waits that were failed to break a cycle.'),
    pauses: counter('process_pauses', `Pauses of ${PAUSE_MS} ms or more while holding or waiting.`),
    heals: counter('token_heals', 'Times the token counter was behind a token seen before.'),
    unacknowledged: counter('unacknowledged_grants', 'Grants that went ahead without their replica.'),
  }
  // A series that starts at its first event has no increase for an alert to see.
  for (const event of Object.values(events)) event.inc(0)
  for (const reason of REASONS.split(' ')) losses.inc({ reason }, 0)
  return {
    clients,
    events,
    losses,
    groups: new Set<string>(),
    acquisitions: counter('acquisitions', 'Calls that acquire, by outcome.', 'outcome', 'group'),
    wait: histogram('wait', 'Time from asking for a lock to getting it.'),
    hold: histogram('hold', 'Time from getting a lock to releasing it.'),
  }
}

const byRegistry = new WeakMap<object, ReturnType<typeof register>>()

export class Metrics {
  readonly #series: ReturnType<typeof register>
  readonly #client: Client
  readonly #groupOf: ((resource: string) => string) | undefined

  constructor(registry: Registry, client: Client, groupOf: ((resource: string) => string) | undefined) {
    // Keyed by one of its metrics, so that a cleared registry starts again.
    const known = byRegistry.get(registry.getSingleMetric('fencepost_wait_seconds') ?? registry)
    this.#series = known ?? register(registry)
    byRegistry.set(this.#series.wait, this.#series)
    this.#series.clients.add(client)
    this.#client = client
    this.#groupOf = groupOf
    if (!groupOf) this.#admit('all')
  }

  #admit(group: string): void {
    this.#series.groups.add(group)
    for (const outcome of OUTCOMES.split(' ')) this.#series.acquisitions.inc({ outcome, group }, 0)
  }

  #group(resource: string): string {
    if (!this.#groupOf) return 'all'
    let group = 'other'
    try {
      group = String(this.#groupOf(resource))
    } catch {
      // A broken label must not cost a lock.
    }
    const { groups } = this.#series
    if (!groups.has(group) && groups.size < MAX_GROUPS) this.#admit(group)
    return groups.has(group) ? group : 'other'
  }

  count(event: Event): void {
    this.#series.events[event].inc()
  }

  acquired(resource: string, waitedMs: number): void {
    const group = this.#group(resource)
    this.#series.acquisitions.inc({ outcome: 'acquired', group })
    this.#series.wait.observe({ group }, waitedMs / 1000)
  }

  notAcquired(resource: string, outcome: string): void {
    this.#series.acquisitions.inc({ outcome, group: this.#group(resource) })
    if (outcome === 'deadlock') this.count('deadlocks')
  }

  held(resource: string, heldMs: number): void {
    this.#series.hold.observe({ group: this.#group(resource) }, heldMs / 1000)
  }

  lost({ reason }: LeaseLostError): void {
    if (reason !== 'released') this.#series.losses.inc({ reason })
  }

  beat(gapMs: number): void {
    if (gapMs >= PAUSE_MS) this.count('pauses')
  }

  close(): void {
    this.#series.clients.delete(this.#client)
  }
}
