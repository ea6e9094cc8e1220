import { type Command, Option } from 'commander'
import type { ServiceOptions } from '../coordinator/service/index.ts'
import { integer, type RedisFlags, usingLocks, withGrants } from './arguments.ts'

export function addServeCommand(program: Command): void {
  withGrants(program.command('serve'))
    .summary('serve locks over HTTP, with a status page and metrics')
    .description(
      'Serve locks over HTTP, with a status page at / and metrics at /metrics.\nWith --redis embedded it needs no Redis, and its locks end with it.',
    )
    .addOption(
      new Option('--host <address>', 'any but loopback needs an API key')
        .env('FENCEPOST_HOST')
        .default('127.0.0.1'),
    )
    .addOption(
      new Option('--port <port>', '0 picks a free one')
        .env('FENCEPOST_PORT')
        .argParser(integer)
        .default(7410),
    )
    .addOption(new Option('--api-key <key>', 'clients send it as a bearer token').env('FENCEPOST_API_KEY'))
    .addOption(
      new Option('--admin-key <key>', 'needed to revoke, once either key is set').env('FENCEPOST_ADMIN_KEY'),
    )
    .option('--max-waiting <n>', 'acquire requests that may wait at once (default: 10000)', integer)
    .addOption(
      new Option('--log-level <level>', 'debug logs every request')
        .env('FENCEPOST_LOG_LEVEL')
        .choices(['debug', 'info', 'warn', 'error', 'silent'])
        .default('info'),
    )
    .action(serve)
}

async function serve(flags: RedisFlags & Omit<ServiceOptions, 'locks'>): Promise<void> {
  const { startService } = await import('../coordinator/service/index.ts')
  const { Registry } = await import('prom-client')
  const registry = new Registry()
  const stopped = new Promise((resolve) => process.once('SIGTERM', resolve).once('SIGINT', resolve))
  await usingLocks(
    flags,
    async (locks) => {
      // A wrong address or password is reported now, and not to the first client.
      await locks.inspect('ready')
      const service = await startService({ ...flags, locks, registry })
      await stopped
      await service.close()
    },
    { registry },
  )
}
