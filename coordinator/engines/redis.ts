import { toFailure } from './connection.ts'
import { type Engine, EngineFailure, type EngineOwner } from './engine.ts'
import { Primary } from './primary.ts'
import type { Topology } from './topology.ts'

const CLOSED = new EngineFailure('The coordinator is closed', false)

/** Sends each partition's calls to its primary, and finds that primary again after any failure. */
export class RedisEngine implements Engine {
  readonly partitions: number
  readonly #topology: Topology
  readonly #owner: EngineOwner
  readonly #replicas: number | undefined
  readonly #byAddress = new Map<string, Primary>()
  readonly #routes: (Primary | undefined)[] = []
  readonly #opening: (Promise<Primary> | undefined)[] = []
  #closed = false

  constructor(topology: Topology, owner: EngineOwner, replicas: number | undefined) {
    this.partitions = topology.keys.length
    this.#topology = topology
    this.#owner = owner
    this.#replicas = replicas
  }

  get deaf(): boolean {
    return this.#routes.some((primary) => primary?.deaf)
  }

  awaitsReplicas(partition: number): boolean {
    return this.#route(partition)?.awaitsReplicas ?? this.#replicas !== 0
  }

  missesReplica(partition: number): boolean {
    return this.#route(partition)?.missesReplica ?? false
  }

  async run(partition: number, args: string[], grants: boolean): Promise<string> {
    const primary = this.#route(partition) ?? (await this.#open(partition))
    try {
      return await primary.run(this.#topology.keys[partition], args, grants)
    } catch (error) {
      throw this.#fail(primary, error)
    }
  }

  #route(partition: number): Primary | undefined {
    const primary = this.#routes[partition]
    return primary?.failure ? undefined : primary
  }

  #open(partition: number): Promise<Primary> {
    this.#opening[partition] ??= this.#connect(partition).finally(() => {
      this.#opening[partition] = undefined
    })
    return this.#opening[partition]
  }

  async #connect(partition: number): Promise<Primary> {
    const key = this.#topology.keys[partition]
    let primary: Primary | undefined
    try {
      const template = await this.#topology.locate(key)
      if (this.#closed) throw CLOSED
      const address = `${template.options.host}:${template.options.port}`
      primary = this.#byAddress.get(address)
      if (!primary || primary.failure) primary = new Primary(template, this.#owner, this.#replicas)
      this.#byAddress.set(address, primary)
      await primary.ready
      await primary.subscribe(key)
    } catch (error) {
      const { message, isOutage, cause } = this.#fail(primary, error)
      throw Object.assign(new EngineFailure(message, isOutage, cause), { mayHaveRun: false })
    }
    if (this.#routes[partition]) this.#owner.onResubscribed()
    this.#routes[partition] = primary
    return primary
  }

  #fail(primary: Primary | undefined, error: unknown): EngineFailure {
    let failure = toFailure(error)
    if (this.partitions === 1 && /^MOVED /.test((error as Error).message)) {
      const advice = 'This Redis is part of a Cluster: use a redis+cluster:// URL or an ioredis Cluster'
      failure = new EngineFailure(advice, false, error)
    }
    primary?.close(failure)
    return primary?.failure ?? failure
  }

  close(): void {
    this.#closed = true
    for (const primary of this.#byAddress.values()) primary.close(CLOSED)
  }
}
