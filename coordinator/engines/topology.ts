import { type Cluster, type ClusterNode, Command, type Redis } from 'ioredis'
import { SINGLE_USE } from './connection.ts'

/** Where the partitions are. */
export interface Topology {
  readonly keys: readonly string[]
  /** A client with the address of the key's primary, to copy settings from. It is never used itself. */
  locate(key: string): Promise<Redis>
}

/** One primary, at a fixed address or found through Sentinel at each connection. */
export function singlePrimary(client: Redis, prefix: string): Topology {
  return { keys: [`${client.options.keyPrefix ?? ''}${prefix}:locks`], locate: async () => client }
}

/**
 * Hash tags whose slots lie in the middle of twelve equal ranges, so that 2, 3, 4, 6 or 12 primaries get
 * equal shares. More partitions would make smaller batches. They are part of the stored format.
 */
const TAGS = [117, 126, 58, 116, 127, 59, 115, 177, 146, 114, 176, 147]

export function clusterOf(client: Cluster, prefix: string): Topology {
  const keys = TAGS.map((tag) => `${client.options.keyPrefix ?? ''}${prefix}:locks:{${tag}}`)
  let known: ClusterNode[] = []
  let lookup: Promise<Map<string, Redis>> | undefined

  async function lookUp(): Promise<Map<string, Redis>> {
    const scout = client.duplicate(known, {
      lazyConnect: true,
      clusterRetryStrategy: null,
      enableReadyCheck: false,
      shardedSubscribers: false,
      redisOptions: { ...client.options.redisOptions, ...SINGLE_USE, enableOfflineQueue: true } as object,
    })
    let cause: unknown
    scout
      .on('error', () => {})
      .on('node error', (error) => {
        cause = error
      })
    try {
      await scout.connect()
      const addressOf = ({ options }: Redis): string => `${options.host}:${options.port}`
      const nodes = new Map(scout.nodes().map((node) => [addressOf(node), node]))
      known = scout.nodes().map(({ options: { host, port } }) => ({ host, port }))
      const slotOf = (key: string): number => new Command('get', [key]).getSlot() as number
      return new Map(keys.map((key) => [key, nodes.get(scout.slots[slotOf(key)]?.[0]) as Redis]))
    } catch (error) {
      known = []
      throw cause ?? error
    } finally {
      scout.disconnect()
      lookup = undefined
    }
  }

  return {
    keys,
    async locate(key) {
      lookup ??= lookUp()
      const node = (await lookup).get(key)
      if (!node) throw new Error(`no node of the Cluster serves ${key}`)
      return node
    },
  }
}
