import { type Command, InvalidArgumentError, Option } from 'commander'
import type { Coordinator, CoordinatorOptions } from '../coordinator/index.ts'

export interface RedisFlags {
  redis: string
  prefix: string
  secret?: string
  replicas?: number
}

const UNIT_MS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 }

/** A unit is required: a bare 30 could mean seconds or milliseconds. */
export function duration(text: string): number {
  const [, amount, unit] = /^(\d+(?:\.\d+)?)(ms|s|m|h|d)$/.exec(text === '0' ? '0s' : text) ?? []
  if (!unit) throw new InvalidArgumentError('Give a number and a unit, such as 500ms, 30s, 5m, 2h or 1d.')
  return Math.round(Number(amount) * UNIT_MS[unit])
}

export function integer(text: string): number {
  if (!/^\d+$/.test(text)) throw new InvalidArgumentError('Give a whole number.')
  return Number(text)
}

/** Adds the flags that say where the locks are. */
export function withRedis(command: Command): Command {
  return command
    .addOption(
      new Option('--redis <url>', 'redis://, redis+sentinel:// or redis+cluster:// URL').env('REDIS_URL'),
    )
    .addOption(
      new Option('--prefix <prefix>', 'begins every key').env('FENCEPOST_PREFIX').default('fencepost'),
    )
    .hook('preAction', () => {
      const { redis } = command.opts()
      const serves = command.name() === 'serve'
      if (!redis) {
        const embedded = serves ? ', or use --redis embedded for locks that live in this process' : ''
        command.error(`No Redis: set REDIS_URL or --redis${embedded}`)
      }
      if (redis === 'embedded' && !serves) {
        command.error('Embedded locks live in one process, where nobody else sees them: give a Redis URL')
      }
    })
}

/** Adds the flags of a command that grants leases. */
export function withGrants(command: Command): Command {
  return withRedis(command)
    .addOption(
      new Option('--secret <secret>', 'signs fences, for a guard with the same').env('FENCEPOST_SECRET'),
    )
    .option('--replicas <n>', 'replicas that must acknowledge a grant', integer)
}

export async function usingLocks<T>(
  { redis, prefix, secret, replicas }: RedisFlags,
  work: (locks: Coordinator) => Promise<T>,
  options?: Partial<CoordinatorOptions>,
): Promise<T> {
  const { createCoordinator } = await import('../coordinator/index.ts')
  const locks = createCoordinator({ redis, prefix, secret, replicas, ...options })
  try {
    return await work(locks)
  } finally {
    await locks.close()
  }
}
