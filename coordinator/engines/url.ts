import { Cluster, Redis, type RedisOptions } from 'ioredis'
import { InvalidArgumentError } from '../../protocol/errors.ts'

const SHAPE = /^redis(s?)(?:\+(sentinel|cluster))?:\/\/(?:(.*)@)?([^@/?#]+)(\/[^?#]*)?(?:\?(.*))?$/
const FORMS =
  'redis://[user:password@]host[:port][/db], redis+sentinel://[user:password@]host:port,…/name[/db] or ' +
  'redis+cluster://[user:password@]host:port,…, each with "rediss" for TLS'
const PARAMETERS = ['sentinelUsername', 'sentinelPassword', 'family']

/** A client for a URL, which has not connected yet. No error shows the URL, as it may hold a password. */
export function clientFor(url: string): Redis | Cluster {
  try {
    return parse(url)
  } catch {
    throw new InvalidArgumentError(`The Redis URL must read ${FORMS}`)
  }
}

function parse(url: string): Redis | Cluster {
  const [, secure, topology, login = '', hosts, path = '', query] = SHAPE.exec(url.trim()) as string[]
  const nodes = hosts.split(',').map((host) => {
    const { hostname, port } = new URL(`redis://${host}`)
    return {
      host: hostname.replace(/^\[|\]$/g, ''),
      port: Number(port || (topology === 'sentinel' ? 26379 : 6379)),
    }
  })
  const segments = path.split('/').filter(Boolean).map(decodeURIComponent)
  const name = topology === 'sentinel' ? segments.shift() : undefined
  const [db = '0', ...extra] = segments
  const parameters = Object.fromEntries(new URLSearchParams(query))
  const wellFormed =
    /^\d+$/.test(db) &&
    extra.length === 0 &&
    Object.keys(parameters).every((parameter) => PARAMETERS.includes(parameter)) &&
    (topology === 'sentinel' ? name : topology === 'cluster' ? db === '0' : nodes.length === 1)
  if (!wellFormed) throw new SyntaxError()

  const [username, ...password] = login.split(':').map(decodeURIComponent)
  const tls = secure ? {} : undefined
  const options = {
    ...parameters,
    family: Number(parameters.family ?? 0),
    username: username || undefined,
    password: password.join(':') || undefined,
    db: Number(db),
    tls,
    lazyConnect: true,
  } satisfies RedisOptions
  if (topology === 'cluster') return new Cluster(nodes, { lazyConnect: true, redisOptions: options })
  if (topology !== 'sentinel') return new Redis({ ...options, ...nodes[0] })
  return new Redis({
    ...options,
    sentinels: nodes,
    name,
    sentinelTLS: tls,
    enableTLSForSentinelMode: Boolean(tls),
  })
}
