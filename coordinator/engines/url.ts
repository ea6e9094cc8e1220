import { readFileSync } from 'node:fs'
import type { ConnectionOptions } from 'node:tls'
import { Cluster, Redis, type RedisOptions } from 'ioredis'
import { InvalidArgumentError } from '../../protocol/errors.ts'

const SHAPE = /^redis(s?)(?:\+(sentinel|cluster))?:\/\/(?:([^?]*)@)?([^@/?#]+)(\/[^@?#]*)?(?:\?(.*))?$/
const FORMS =
  'redis://[user:password@]host[:port][/db], redis+sentinel://[user:password@]host:port,…/name[/db] or ' +
  'redis+cluster://[user:password@]host:port,…, each with "rediss" for TLS and the password percent-encoded'
const SENTINEL_PARAMETERS = ['sentinelUsername', 'sentinelPassword']
const TLS_PARAMETERS = ['tlsCa', 'tlsCert', 'tlsKey', 'tlsServername']

/** A client for a URL, which never connects: it only holds settings. No error shows any part of the URL. */
export function clientFor(url: string): Redis | Cluster {
  try {
    return parse(url)
  } catch (error) {
    throw error instanceof InvalidArgumentError
      ? error
      : new InvalidArgumentError(`The Redis URL must read ${FORMS}`)
  }
}

function parse(url: string): Redis | Cluster {
  const [, secure, topology, login = '', hosts, path = '', query = ''] = SHAPE.exec(url.trim()) as string[]
  const nodes = hosts.split(',').map((host) => {
    const { hostname, port } = new URL(`redis://${host}`)
    if (!hostname) throw new SyntaxError()
    return {
      host: hostname.replace(/^\[|\]$/g, ''),
      port: Number(port || (topology === 'sentinel' ? 26379 : 6379)),
    }
  })
  const segments = path.split('/').filter(Boolean).map(decodeURIComponent)
  const name = topology === 'sentinel' ? segments.shift() : undefined
  const [db = '0', ...extra] = segments
  // A plus in a password is a plus.
  const parameters = Object.fromEntries(new URLSearchParams(query.replaceAll('+', '%2B')))
  const { family = '0', sentinelUsername, sentinelPassword } = parameters
  const wellFormed =
    /^\d{1,9}$/.test(db) &&
    /^[046]$/.test(family) &&
    extra.length === 0 &&
    (topology === 'sentinel' ? name : topology === 'cluster' ? db === '0' : nodes.length === 1)
  if (!wellFormed) throw new SyntaxError()
  const allowed = ['family', ...(name ? SENTINEL_PARAMETERS : []), ...(secure ? TLS_PARAMETERS : [])]
  if (Object.keys(parameters).some((parameter) => !allowed.includes(parameter))) {
    throw new InvalidArgumentError(
      `This kind of Redis URL takes only these parameters: ${allowed.join(', ')}`,
    )
  }

  const [username, ...password] = login.split(':').map(decodeURIComponent)
  const tls = secure ? tlsOptions(parameters) : undefined
  const options = {
    family: Number(family),
    username: username || undefined,
    password: password.join(':') || undefined,
    db: Number(db),
    tls,
    lazyConnect: true,
  } satisfies RedisOptions
  if (topology === 'cluster') {
    // Names stay names, for certificates to be checked against.
    return new Cluster(nodes, {
      lazyConnect: true,
      dnsLookup: (host, done) => done(null, host),
      redisOptions: options,
    })
  }
  if (topology !== 'sentinel') return new Redis({ ...options, ...nodes[0] })
  const sentinel = { sentinels: nodes, name, sentinelUsername, sentinelPassword, sentinelTLS: tls }
  return new Redis({ ...options, ...sentinel, enableTLSForSentinelMode: Boolean(tls) })
}

function tlsOptions(parameters: Record<string, string | undefined>): ConnectionOptions {
  const read = (name: string): Buffer | undefined => {
    try {
      return parameters[name] === undefined ? undefined : readFileSync(parameters[name])
    } catch (error) {
      const { code } = error as NodeJS.ErrnoException
      throw new InvalidArgumentError(`The file that the Redis URL names as ${name} cannot be read (${code})`)
    }
  }
  const { tlsServername: servername } = parameters
  return { ca: read('tlsCa'), cert: read('tlsCert'), key: read('tlsKey'), ...(servername && { servername }) }
}
