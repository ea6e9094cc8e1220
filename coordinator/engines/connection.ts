import type { Redis, RedisOptions } from 'ioredis'
import { EngineFailure } from './engine.ts'

/** A link that is silent for this long, with a reply owed, counts as broken. */
export const SILENCE_MS = 1500

/**
 * A connection is used once: it never reconnects, resends or queues, so each call reaches Redis at most once
 * and a WAIT is always on the connection of the write before it. Only the address, credentials and TLS
 * settings of the caller's client carry over.
 */
export const SINGLE_USE = {
  lazyConnect: true,
  retryStrategy: null,
  reconnectOnError: null,
  enableOfflineQueue: false,
  enableAutoPipelining: false,
  enableReadyCheck: false,
  disableClientInfo: true,
  showFriendlyErrorStack: false,
  maintNotifications: 'disabled',
  protocol: 2,
  replyMapping: 'legacy',
  keyPrefix: '',
  monitor: false,
  readOnly: false,
  noDelay: true,
  commandTimeout: undefined,
  connectTimeout: 5000,
  socketTimeout: SILENCE_MS,
  disconnectTimeout: 0,
  role: 'master',
  failoverDetector: true,
  sentinelRetryStrategy: () => null,
  sentinelCommandTimeout: SILENCE_MS,
} satisfies RedisOptions

const PASSING_REPLY =
  /^(LOADING|BUSY|READONLY|MASTERDOWN|UNBLOCKED|CLUSTERDOWN|TRYAGAIN|MOVED|ASK)\b|max number of clients/
const REFUSED_LOGIN = /WRONGPASS|NOAUTH/
const TLS_CODE = /CERT|SSL|TLS|SIGNATURE/

export function toFailure(error: unknown): EngineFailure {
  if (error instanceof EngineFailure) return error
  const cause = error as Error & { code?: string; command?: unknown }
  // ioredis attaches the failed command, which may be AUTH with its password.
  delete cause.command
  const refused =
    (cause.name === 'ReplyError' && !PASSING_REPLY.test(cause.message)) ||
    REFUSED_LOGIN.test(cause.message) ||
    TLS_CODE.test(cause.code ?? '')
  const what = refused ? 'Redis refused' : 'Redis is unreachable'
  return new EngineFailure(`${what}: ${cause.message || cause.code}`, !refused, cause)
}

/** Starts a connection like `template`. `onBroken` gets the first cause, where ioredis says only "closed". */
export function openConnection(template: Redis, onBroken: (cause: unknown) => void): Redis {
  const connection = template.duplicate(SINGLE_USE)
  connection.on('error', onBroken)
  connection.on('end', () => onBroken(new Error('the connection was closed')))
  // The coordinator keeps the process alive while it has work. An idle connection must not.
  connection.on('ready', () => connection.stream.unref())
  return connection
}
