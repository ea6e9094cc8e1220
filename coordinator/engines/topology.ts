import type { Cluster, Redis, RedisOptions } from 'ioredis'
import { ClusterTopology } from './cluster.ts'
import { SentinelTopology } from './sentinel.ts'

/** Where the partitions are. */
export interface Topology {
  /** What the primaries must say that they are. */
  readonly mode: 'standalone' | 'cluster'
  readonly keys: readonly string[]
  /** A client with the address of the key's primary, to copy settings from. It is never used itself. */
  locate(key: string): Promise<Redis>
  /** Cluster: the node that `from` named in a redirection. */
  redirect?(from: RedisOptions, host: string, port: number): RedisOptions
  /** Sentinel: set by the engine, and called when another node takes over. */
  onFailover?(successor: RedisOptions): void
  close(): void
}

function keyOf(client: Redis | Cluster, prefix: string): string {
  return `${client.options.keyPrefix ?? ''}${prefix}:locks`
}

/** One primary, at a fixed address or found through Sentinel. */
export function singlePrimary(client: Redis, prefix: string): Topology {
  const key = keyOf(client, prefix)
  if (client.options.sentinels && !client.options.Connector) return new SentinelTopology(client, key)
  return { mode: 'standalone', keys: [key], locate: async () => client, close() {} }
}

export function clusterOf(client: Cluster, prefix: string): Topology {
  return new ClusterTopology(client, keyOf(client, prefix))
}
