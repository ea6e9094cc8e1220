import type { Cluster, Redis, RedisOptions } from 'ioredis'
import { ClusterTopology } from './cluster.ts'
import { SentinelTopology } from './sentinel.ts'

/** Where the partitions are. */
export interface Topology {
  /** What the primaries must say that they are. */
  readonly mode: 'standalone' | 'cluster'
  readonly keys: readonly string[]
  /** The address and settings of the key's primary. */
  locate(key: string): Promise<RedisOptions>
  /** Cluster: the node that `from` named in a redirection. */
  redirect?(from: RedisOptions, host: string, port: number): RedisOptions
  /** Sentinel: set by the engine, and called when another node takes over. */
  onFailover?(successor: RedisOptions): void
  close(): void
}

export function topologyOf(client: Redis | Cluster, prefix: string): Topology {
  const key = `${client.options.keyPrefix ?? ''}${prefix}:locks`
  if (client.isCluster) return new ClusterTopology(client as Cluster, key)
  const { options } = client as Redis
  if (options.sentinels && !options.Connector) return new SentinelTopology(client as Redis, key)
  return { mode: 'standalone', keys: [key], locate: async () => options, close() {} }
}
