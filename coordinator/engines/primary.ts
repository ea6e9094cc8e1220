import { createHash } from 'node:crypto'
import type { Redis } from 'ioredis'
import { batch } from '../lua/scripts.generated.ts'
import { openConnection, toFailure } from './connection.ts'
import { EngineFailure, type EngineOwner } from './engine.ts'

// Locks are small and short-lived, so they may go on when other data has filled Redis's memory.
const SCRIPT = `#!lua flags=allow-oom\n${batch}`
const SHA = createHash('sha1').update(SCRIPT).digest('hex')

const BRIEF_WAIT_MS = 100
const STRICT_WAIT_MS = 1000
const PROBE_EVERY_MS = 1000

/**
 * Three connections to one primary: one for operations, one for grants that wait for replicas (WAIT blocks
 * all behind it), and one for notices. When one breaks, all are closed, and the engine opens a new Primary.
 */
export class Primary {
  failure: EngineFailure | undefined
  deaf = false
  /** Whether grants wait for a replica: always if the caller asked for a number, else while one answers. */
  awaitsReplicas: boolean
  readonly ready: Promise<void>
  readonly #owner: EngineOwner
  readonly #replicas: number | undefined
  readonly #operations: Redis
  readonly #grants: Redis
  readonly #notices: Redis
  #hadReplica = false
  #probeAt = Infinity

  constructor(template: Redis, owner: EngineOwner, replicas: number | undefined) {
    const open = (): Redis => openConnection(template, (cause) => this.close(toFailure(cause)))
    this.#owner = owner
    this.#replicas = replicas
    this.awaitsReplicas = Boolean(replicas)
    this.#operations = open()
    this.#grants = open()
    this.#notices = open().on('smessage', (_channel, notice) => owner.onNotice(notice))
    this.ready = this.#connect()
  }

  get missesReplica(): boolean {
    return this.#hadReplica && !this.awaitsReplicas
  }

  async #connect(): Promise<void> {
    await Promise.all([this.#operations.connect(), this.#grants.connect(), this.#notices.connect()])
    if (this.#replicas !== undefined) return
    const info = await this.#operations.info('replication').catch(() => undefined)
    this.#hadReplica = /connected_slaves:[1-9]/.test(info ?? '')
    this.awaitsReplicas = this.#hadReplica || info === undefined
    this.#probeAt = performance.now() + PROBE_EVERY_MS
  }

  async subscribe(key: string): Promise<void> {
    await this.#notices.ssubscribe(`${key}:${this.#owner.id}`).catch((error: unknown) => {
      if (toFailure(error).isOutage) throw error
      this.deaf = true
    })
  }

  async run(key: string, args: string[], grants: boolean): Promise<string> {
    const send = grants && this.awaitsReplicas ? this.#sendAndWait : this.#send
    try {
      return await send.call(this, 'evalsha', [SHA, '1', key, ...args])
    } catch (error) {
      if (!(error as Error).message.startsWith('NOSCRIPT')) throw error
      return await send.call(this, 'eval', [SCRIPT, '1', key, ...args])
    }
  }

  #send(command: string, args: string[]): Promise<string> {
    const reply = this.#operations.call(command, args) as Promise<string>
    if (!this.awaitsReplicas && performance.now() >= this.#probeAt) this.#probe(args[2])
    return reply
  }

  async #sendAndWait(command: string, args: string[]): Promise<string> {
    const [reply, acknowledged] = await Promise.all([
      this.#grants.call(command, args) as Promise<string>,
      this.#wait(),
    ])
    this.awaitsReplicas = acknowledged
    return reply
  }

  /** Throws where the caller asked for a number of replicas and did not get it. */
  async #wait(): Promise<boolean> {
    const wanted = this.#replicas
    let count = 0
    try {
      count = Number(await this.#grants.wait(wanted ?? 1, wanted ? STRICT_WAIT_MS : BRIEF_WAIT_MS))
    } catch (error) {
      const { isOutage, message, cause } = toFailure(error)
      if (isOutage) throw error
      if (wanted) throw new EngineFailure(`replicas: ${wanted} needs WAIT. ${message}`, false, cause)
    }
    if (wanted && count < wanted) {
      throw new EngineFailure(
        `Only ${count} of the ${wanted} replicas asked for acknowledged the grant`,
        false,
      )
    }
    this.#hadReplica ||= count > 0
    return count > 0
  }

  /** Finds out whether a replica has come, or come back. An empty batch gives WAIT a write to cover. */
  #probe(key: string): void {
    this.#probeAt = performance.now() + PROBE_EVERY_MS
    Promise.all([this.#grants.evalsha(SHA, 1, key, 0, Date.now()), this.#wait()]).then(
      ([, acknowledged]) => {
        this.awaitsReplicas ||= acknowledged
      },
      () => {},
    )
  }

  close(failure: EngineFailure): void {
    if (this.failure) return
    this.failure = failure
    for (const connection of [this.#operations, this.#grants, this.#notices]) connection.disconnect()
  }
}
