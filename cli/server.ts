// What `serve` and `proxy` have in common: where they listen, how they log and when they stop.
import { InvalidArgumentError, Option } from 'commander'
import type { Logger } from 'pino'
import { integer } from './arguments.ts'

export function hostOption(variable: string, description: string): Option {
  return new Option('--host <address>', description)
    .env(variable)
    .default('127.0.0.1')
    .argParser((text) => {
      // Node would take an empty host, as from an unset variable, for every address.
      if (text === '') throw new InvalidArgumentError('Give an address, such as 127.0.0.1 or 0.0.0.0.')
      return text
    })
}

/** For a Service named "fencepost", Kubernetes sets FENCEPOST_PORT=tcp://… in every pod. That is not for us. */
export function portOption(variable: string, port: number): Option {
  return new Option('--port <port>', '0 picks a free one')
    .env(variable)
    .default(port)
    .argParser((text) => (text === process.env[variable] && text.startsWith('tcp://') ? port : integer(text)))
}

export function logLevelOption(): Option {
  return new Option('--log-level <level>', 'debug logs every request')
    .env('FENCEPOST_LOG_LEVEL')
    .choices(['debug', 'info', 'warn', 'error', 'silent'])
    .default('info')
}

/** Starts a server with a log of JSON lines, and closes it at SIGTERM or SIGINT. */
export async function runServer(
  level: string,
  start: (log: Logger) => Promise<{ close(): Promise<void> }>,
): Promise<void> {
  const stopped = new Promise((resolve) => process.once('SIGTERM', resolve).once('SIGINT', resolve))
  const { pino } = await import('pino')
  const log = pino({ level, formatters: { level: (level) => ({ level }) } })
  const server = await start(log)
  await stopped
  await server.close()
  log.info('closed')
}
