import type { Cluster, Redis } from 'ioredis'
import { createCoordinator } from '../coordinator.ts'
import { openConnection, toFailure } from '../engines/connection.ts'
import { clusterOf, singlePrimary } from '../engines/topology.ts'
import { clientFor } from '../engines/url.ts'
import {
  checkClock,
  checkEviction,
  checkPermissions,
  checkReplicas,
  checkVersion,
  type Verdict,
} from './checks.ts'

export interface Finding extends Verdict {
  /** A primary's address, or "overall". */
  server: string
  check: string
}

/** Checks each primary that keeps locks. Rejects with an UnavailableError if one cannot be reached at all. */
export async function examine(url: string, prefix: string): Promise<Finding[]> {
  await using locks = createCoordinator({ redis: url, prefix })
  const client = clientFor(url)
  const topology = client.isCluster
    ? clusterOf(client as Cluster, prefix)
    : singlePrimary(client as Redis, prefix)
  // The coordinator's kind of connection does not keep a process alive.
  const keepAlive = setInterval(() => {}, 1000)
  const findings: Finding[] = []
  try {
    const examined = new Set<string>()
    const primaries = await Promise.all(topology.keys.map((key) => topology.locate(key)))
    for (const [i, template] of primaries.entries()) {
      const address = `${template.options.host}:${template.options.port}`
      if (!examined.has(address)) findings.push(...(await examinePrimary(template, topology.keys[i], prefix)))
      examined.add(address)
    }
  } catch (error) {
    throw toFailure(error).forCaller()
  } finally {
    clearInterval(keepAlive)
  }

  // Reading the audit log runs the real script on every partition.
  const script: Verdict = await locks.auditLog({ limit: 1 }).then(
    () => ({ level: 'ok', found: 'the lock script runs' }),
    (error) => ({ level: 'fail', found: error.message }),
  )
  return [...findings, { server: 'overall', check: 'script', ...script }]
}

async function examinePrimary(template: Redis, key: string, prefix: string): Promise<Finding[]> {
  let cause: unknown
  const redis = openConnection(template, (error) => {
    cause ??= error
  })
  try {
    await redis.connect()
    const server = `${redis.stream.remoteAddress}:${redis.stream.remotePort}`
    const text = await redis.info().catch(() => '')
    const info = Object.fromEntries(text.split('\r\n').map((line) => line.split(':', 2)))
    const unknown: Verdict = {
      level: 'warn',
      found: 'unknown, because INFO is denied',
      advice: 'Allow +info.',
    }
    const verdicts: Record<string, Verdict> = {
      version: text ? checkVersion(info) : unknown,
      eviction: text ? checkEviction(info) : unknown,
      replicas: text ? checkReplicas(info) : unknown,
      clock: await checkClock(redis),
      permissions: await checkPermissions(redis, key, prefix),
    }
    if (info.cluster_enabled === '1' && !key.endsWith('}')) {
      verdicts.topology = {
        level: 'fail',
        found: 'one node of a Cluster',
        advice: 'Use a redis+cluster:// URL.',
      }
    }
    return Object.entries(verdicts).map(([check, verdict]) => ({ server, check, ...verdict }))
  } catch (error) {
    throw cause ?? error
  } finally {
    redis.disconnect()
  }
}
