// One round's system under test, and the handles that faults pull.
import { setTimeout as sleep } from 'node:timers/promises'
import { startRedisWithClock } from '../support/faketime.ts'
import { freePort } from '../support/processes.ts'
import { startRedis } from '../support/redis.ts'
import { startRelay } from '../support/relay.ts'
import { startSentinel } from '../support/sentinel.ts'
import type { Actor } from './actor.ts'
import type { Cast } from './cast.ts'
import type { Attempt, History, Round, Strike } from './history.ts'

export const MAX_TURN_MS = 1500
const CATCH_MS = 3000
const FINISH_MS = 5000
const host = '127.0.0.1'
const monotonicMs = () => Number(process.hrtime.bigint()) / 1e6

let traps = 0

export class Stage {
  readonly cast: Cast
  readonly round: Round
  readonly apis: Actor[]
  readonly attempts: Attempt[] = []
  readonly strikes: Strike[] = []
  /** The processes under a strike. A second one would undo the first, as a kill ends a freeze. */
  readonly struck = new Set<Actor>()
  /** The lock's Redis: one server, or a Sentinel group. */
  redis
  sentinel
  apiPorts: number[] = []
  /** Per worker, the relays between it and the lock's Redis (or the sentinels). */
  redisLinks = []
  apiLinks = []
  readonly #crashes: string[] = []
  readonly #servers = []
  readonly #traps = new Map()
  #terms
  #lives = 0

  constructor(cast: Cast, round: Round) {
    this.cast = cast
    this.round = round
    this.apis = cast.apis.slice(0, round.store === 'memory' ? 1 : 2)
  }

  now() {
    return monotonicMs() - this.#terms.startedAt
  }

  /** `needs` names what the faults need: 'links', 'clock', 'sentinel'. `extras` go to the actors. */
  async open(needs: string[], extras = {}) {
    const { cast, round } = this
    const url = await cast.emptyStore(round.store)
    this.#terms = { ...round, url, maxTurnMs: MAX_TURN_MS, restMs: 1, ...extras }
    if (needs.includes('sentinel')) this.sentinel = this.#own(await startSentinel({ downAfterMs: 500 }))
    else this.redis = this.#own(await (needs.includes('clock') ? startRedisWithClock() : startRedis()))
    while (this.apiPorts.length < this.apis.length) this.apiPorts.push(await freePort())

    const linksTo = (ports) =>
      Promise.all(ports.map((port) => (needs.includes('links') ? this.relayTo(port) : { port })))
    const redisPorts = (this.sentinel?.sentinels ?? [this.redis]).map(({ port }) => port)
    this.redisLinks = await Promise.all(cast.workers.map(() => linksTo(redisPorts)))
    this.apiLinks = await linksTo(this.apiPorts)

    for (const actor of [...cast.workers, ...this.apis]) {
      actor.on('attempts', ({ attempts }) => this.attempts.push(...attempts))
      actor.on('caught', (caught) => this.#traps.get(caught.trap)?.({ ...caught, actor }))
      actor.on('crashed', (output) => this.#crashes.push(output))
    }
    await cast.ready()
    await Promise.all(this.apis.map((api) => this.#begin(api)))
    this.#terms.startedAt = monotonicMs()
    await Promise.all(cast.workers.map((worker) => this.#begin(worker)))
  }

  #own(server) {
    this.#servers.push(server)
    return server
  }

  async relayTo(port: number) {
    return this.#own(await startRelay(port))
  }

  #begin(actor: Actor) {
    const worker = this.cast.workers.indexOf(actor)
    if (worker < 0)
      return actor.ask('begin', { ...this.#terms, port: this.apiPorts[this.apis.indexOf(actor)] })
    const addresses = this.redisLinks[worker].map(({ port }) => ({ host, port }))
    return actor.ask('begin', {
      ...this.#terms,
      worker,
      name: `p${++this.#lives}`,
      redis: this.sentinel ? { sentinels: addresses, name: this.sentinel.name } : addresses[0],
      apiPorts: this.apiLinks.map(({ port }) => port),
    })
  }

  /** Kills an actor and starts another in its place. */
  async replace(actor: Actor) {
    await actor.replace()
    await this.#begin(actor)
  }

  /**
   * Stops the next update of a resource at a point, until it is resumed: 'holder' is in the worker, between its
   * read and its write; the others are in the API's handler (see actors/api.js). The lock goes on renewing.
   * Gives undefined if no update came by.
   */
  async catch(point: string, resource: string) {
    const trap = String(++traps)
    const resume = ({ actor }, orders = {}) => actor.tell('resume', { trap, ...orders })
    for (const api of this.apis) api.tell('setTrap', { trap, point, resource })
    const caught = await new Promise((resolve) => {
      this.#traps.set(trap, (first) => {
        this.#traps.set(trap, resume)
        resolve(first)
      })
      setTimeout(resolve, CATCH_MS).unref()
    })
    // Each instance has the trap, and only the first catch is kept.
    this.#traps.set(trap, resume)
    for (const api of this.apis) api.tell('clearTrap', trap)
    return caught && { ...caught, resume: (orders?) => resume(caught, orders) }
  }

  /** Waits until each resource has had some updates and each worker one, or until that is overdue. */
  async recovery() {
    const { resources, recoveryMs, workers } = this.round
    const since = this.now()
    for (const first = this.attempts.length; this.now() < since + 3 * recoveryMs; await sleep(25)) {
      const updates = this.attempts
        .slice(first)
        .filter(({ outcome, endedAt }) => outcome === 'acknowledged' && endedAt > since)
      const byResource = resources.map((name) => updates.filter(({ resource }) => resource === name))
      const isBack = byResource.every(({ length }) => length >= 2 * workers)
      if (isBack && new Set(updates.map(({ worker }) => worker)).size === workers) return true
      if (byResource.some((list) => this.now() - (list.at(-1)?.endedAt ?? since) > recoveryMs + 200)) break
    }
    return false
  }

  async finish(): Promise<History> {
    const endedAt = this.now()
    await Promise.all(this.cast.workers.map((worker) => this.#end(worker)))
    const { documents, journal } = await this.apis[0].ask('dump')
    await Promise.all(this.apis.map((api) => this.#end(api)))
    const entries = journal.map((line) => {
      const [attempt, document, action, number] = line.split(' ')
      return { attempt, document, action, number: Number(number) }
    })
    const { round, attempts, strikes } = this
    return { round, endedAt, attempts, strikes, journal: entries, documents, crashes: this.#crashes }
  }

  /** An actor that is stuck must not carry that into the next round. */
  #end(actor: Actor) {
    return actor.ask('end', undefined, FINISH_MS).catch(() => actor.replace())
  }

  async close() {
    for (const actor of [...this.cast.workers, ...this.apis]) actor.removeAllListeners()
    await Promise.all(this.#servers.map((server) => server.stop()))
  }
}
