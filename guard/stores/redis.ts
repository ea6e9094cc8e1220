// Marks in Redis. A turn is a record beside the mark, and every command through `tx` runs in one script with
// a check of that record, so marks and data survive a failover, or roll back, together. No key has a TTL:
// the volatile eviction policies would drop a mark and keep its data. A turn outlives its connection, because
// a closed connection does not prove that the work has stopped: ioredis reconnects, and the handler runs on.
import { createHash, randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { checkOptionNames } from '../../protocol/arguments.ts'
import { InvalidArgumentError, invalid } from '../../protocol/errors.ts'
import { OutcomeUnknownError } from '../../protocol/refusals.ts'
import { listOf } from '../bids.ts'
import { checkIdleMs } from '../options.ts'
import { turnTakenElsewhere } from '../queues.ts'
import { floorMark } from '../rule.ts'
import {
  type Claim,
  checkFormat,
  checkIssuer,
  FORMAT,
  formatMark,
  parseMark,
  type Store,
  type Transaction,
  TurnEndedError,
} from '../store.ts'
import { endTurn, runStep, takeTurn } from './lua/scripts.generated.ts'
import { slotOf, tagOf } from './redis-slots.ts'

type Word = string | number | Buffer
type Command = [name: string, key: string, ...args: Word[]]

export interface RedisTx {
  /** Runs one command at once, and gives its reply. */
  call(...command: Command): Promise<unknown>
  /** Runs several commands in one step, and gives their replies. */
  multi(commands: Command[]): Promise<unknown[]>
}

export interface RedisStoreOptions {
  /** The start of the store's keys. Default `'fencepost-guard'`. */
  prefix?: string | undefined
  /** How long to keep a mark that nobody uses. Default 24 hours. */
  idleMs?: number | undefined
}

/** The part of an ioredis Redis or Cluster that the store uses. */
interface Client {
  isCluster: boolean
  options: { keyPrefix?: string | undefined }
  call(...command: Command): unknown
  eval(script: string, keys: number, ...args: Word[]): Promise<unknown>
  evalsha(digest: string, keys: number, ...args: Word[]): Promise<unknown>
}

const DIGESTS = new Map(
  [takeTurn, runStep, endTurn].map((lua) => [lua, createHash('sha1').update(lua).digest('hex')]),
)
const POLL_MS = 10

export function redisStore(redis: Client, options: RedisStoreOptions = {}): Store<RedisTx> {
  checkOptionNames(options, ['prefix', 'idleMs'])
  if (typeof redis?.evalsha !== 'function') throw invalid('redis', 'an ioredis Redis or Cluster', redis)
  const { prefix = 'fencepost-guard' } = options
  if (typeof prefix !== 'string' || !/^[^{}]+$/.test(prefix))
    throw invalid('prefix', 'text without braces', prefix)
  const idleMs = checkIdleMs(options.idleMs)

  function keyFor(names: readonly string[]): string {
    if (!redis.isCluster) return `${prefix}:marks`
    const [slot, ...others] = new Set(names.map((name) => slotOf((redis.options.keyPrefix ?? '') + name)))
    if (others.length === 0) return `${prefix}:{${tagOf(slot)}}:marks`
    throw new InvalidArgumentError(`On a Cluster, ${listOf(names)} need one hash tag, as in "{shop}:stock:1"`)
  }

  return {
    async begin(claim) {
      const turn = new RedisTurn(redis, claim, keyFor)
      if (claim.resources.length > 0) await turn.take(claim.issuer === 'external' ? 0 : idleMs)
      return turn
    },
  }
}

/**
 * ioredis prefixes a script's keys, but not the commands among its arguments. Only the client knows which
 * words of a command are keys, so it builds the command, for a stand-in that sends nothing.
 */
function withKeyPrefix({ call, options: { keyPrefix } }: Client, command: Command): Word[] {
  if (!keyPrefix) return command
  const standIn = { options: { keyPrefix }, sendCommand: ({ args }: { args: Word[] }) => args }
  return [command[0], ...(call.apply(standIn, command) as Word[])]
}

class RedisTurn implements Transaction<RedisTx> {
  readonly rollsBack = false
  readonly tx: RedisTx = {
    call: async (...command) => (await this.#step([command]))[0],
    multi: (commands) => this.#step(commands),
  }
  readonly #id = randomUUID()
  readonly #redis: Client
  readonly #claim: Claim
  readonly #keyFor: (names: readonly string[]) => string
  #steps = 0
  #hasEnded = false
  #previous: Promise<unknown> = Promise.resolve()

  constructor(redis: Client, claim: Claim, keyFor: (names: readonly string[]) => string) {
    this.#redis = redis
    this.#claim = claim
    this.#keyFor = keyFor
  }

  async take(idleMs: number): Promise<void> {
    const { resources, issuer, waitMs, maxTurnMs } = this.#claim
    const key = this.#keyFor(resources)
    const deadline = performance.now() + waitMs
    const attempt = () => this.#script(takeTurn, [key, `${key}:used`], [FORMAT, issuer, maxTurnMs, idleMs])
    try {
      let reply = await attempt()
      for (; !reply; reply = await attempt()) {
        if (performance.now() > deadline) throw turnTakenElsewhere()
        await sleep(Math.random() * POLL_MS)
      }
      const [format, storedIssuer, floor, ...stored] = reply as string[]
      checkFormat(format)
      checkIssuer(storedIssuer, issuer)
      const before = stored.map((text) => (text ? parseMark(text) : floorMark(BigInt(floor))))
      const raised = this.#claim
        .admit(before)
        .flatMap((mark, i) => (mark === before[i] ? [] : [`mark:${resources[i]}`, formatMark(mark)]))
      if (raised.length > 0) await this.tx.call('HSET', key, ...raised)
    } catch (error) {
      // Even a script that failed may have taken the turn.
      await this.end().catch(() => {})
      throw error
    }
  }

  async end(): Promise<void> {
    this.#hasEnded = true
    const { resources } = this.#claim
    if (resources.length === 0) return
    if (!Number(await this.#script(endTurn, [this.#keyFor(resources)], []))) throw this.#superseded()
  }

  async #step(commands: Command[]): Promise<unknown[]> {
    if (this.#hasEnded) throw new TurnEndedError()
    if (commands.length === 0) return []
    const { resources } = this.#claim
    const keys = commands.map(([, key]) => key)
    const words = commands.flatMap((command) => [command.length, ...withKeyPrefix(this.#redis, command)])
    const store = this.#keyFor(resources.length > 0 ? resources : keys)
    const reply = await this.#script(runStep, [store, ...keys], [++this.#steps, ...words])
    if (reply === 'superseded') throw this.#superseded()
    if (reply === 'repeated') throw new OutcomeUnknownError('Redis ran a command, but its reply was lost')
    return reply as unknown[]
  }

  #superseded(): OutcomeUnknownError {
    return new OutcomeUnknownError(
      `Redis no longer has this request's turn on ${listOf(this.#claim.resources)}`,
    )
  }

  /** One at a time, because loading a missing script would otherwise reorder them. */
  #script(lua: string, keys: string[], args: Word[]): Promise<unknown> {
    const { resources } = this.#claim
    const words = [...keys, this.#id, resources.length, ...resources, ...args]
    const send = () =>
      this.#redis.evalsha(DIGESTS.get(lua) as string, keys.length, ...words).catch((error: Error) => {
        if (!error.message.startsWith('NOSCRIPT')) throw error
        return this.#redis.eval(lua, keys.length, ...words)
      })
    this.#previous = this.#previous.then(send, send)
    return this.#previous
  }
}
