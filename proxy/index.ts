// The guard as a reverse proxy, for an API in any language. Only the commands import this.
import { createServer, type Server } from 'node:http'
import type { Logger } from 'pino'
import { Registry } from 'prom-client'
import type { GuardOptions } from '../guard/index.ts'
import { checkOptions } from '../guard/internal.ts'
import { checkInteger } from '../protocol/arguments.ts'
import { InvalidArgumentError } from '../protocol/errors.ts'
import { drain, KEEP_ALIVE_MS, listen } from '../protocol/server.ts'
import { createAdminServer } from './admin.ts'
import { MAX_HELD_BYTES } from './body.ts'
import { createHandler } from './handler.ts'
import { Router, type RouterOptions } from './routes.ts'
import { badRule } from './rules.ts'
import { reasonOf, StartError, type StoreLocation, storeAt } from './stores/open.ts'
import { passWebSockets } from './upgrades.ts'
import { Upstream } from './upstream.ts'

export type { Rule } from './rules.ts'
export { Router, type RouterOptions }

export interface ProxyOptions {
  upstream: string
  routing: RouterOptions
  store: StoreLocation
  host: string
  port: number
  adminPort?: number | undefined
  maxBodyBytes: number
  log: Logger
  guard: Pick<GuardOptions<unknown>, 'secret' | 'issuer' | 'waitMs' | 'maxTurnMs'>
}

const MAX_CONNECTIONS = 10_000
/** A request that passes may upload for as long as the API lets it. A guarded one has a limit in body.ts. */
const TIMEOUTS = { keepAliveTimeout: KEEP_ALIVE_MS, headersTimeout: 60_000, requestTimeout: 0 }

export async function startProxy(options: ProxyOptions): Promise<{ close(): Promise<void> }> {
  const { host, port, adminPort, log } = options
  const router = new Router(options.routing)
  const upstream = new Upstream(options.upstream, router.enforces)
  const maxBodyBytes = checkInteger('--max-body-bytes', options.maxBodyBytes, 0, MAX_HELD_BYTES)
  checkInteger('--port', port, 0, 65_535)
  checkInteger('--admin-port', adminPort ?? 0, 0, 65_535)
  if (typeof options.store !== 'string' && options.store.isCluster) checkOneSlot(router)
  const registry = new Registry()
  // Messages only: a driver's error object may hold the password.
  const onError = (error: Error) => log.error({ cause: reasonOf(error) }, error.message)

  const store = storeAt(options.store, options.guard.issuer)
  const guard = { ...options.guard, require: options.routing.require, store, registry, onError }
  const { require, issuer, signers = [], waitMs, maxTurnMs } = checkOptions(guard)
  // Every mistake has been reported by now, before the store is touched.
  await store.check().catch(async (error) => {
    if (!router.enforces && !(error instanceof InvalidArgumentError)) return onError(error)
    await store.close().catch(() => {})
    throw error
  })

  const { handle, passesWebSocket, answered } = createHandler({ guard, router, upstream, maxBodyBytes, log })
  const server = createServer(TIMEOUTS, (req, res) => {
    if (!server.listening) res.shouldKeepAlive = false
    handle(req, res)
  })
  server.maxConnections = MAX_CONNECTIONS
  passWebSockets(server, upstream, passesWebSocket)

  const storeFault = () =>
    store.check().then(
      () => undefined,
      () => 'The store is unavailable',
    )
  const admin = createAdminServer(registry, {
    '/healthz': async () => undefined,
    '/readyz': async () => {
      if (!server.listening) return 'The proxy is not listening'
      return router.enforces ? storeFault() : undefined
    },
    '/health': async () => (server.listening ? storeFault() : 'The proxy is not listening'),
  })

  async function close(): Promise<void> {
    await drain(server, answered())
    await answered()
    upstream.close()
    admin.close().closeAllConnections()
    await store.close()
  }

  try {
    const adminUrl =
      adminPort === undefined ? undefined : await listenAs('--admin-port', admin, host, adminPort)
    const url = await listenAs('--port', server, host, port)
    const { mode, open } = options.routing
    const routes = router.routes.map(({ text }) => text)
    const signing = ['off', 'on', 'rotating'][signers.length]
    const where = { url, adminUrl, upstream: upstream.origin, store: store.name }
    const rules = { mode, routes, open: open.map(({ text }) => text), require, issuer, signing }
    log.info({ ...where, ...rules, waitMs, maxTurnMs, maxBodyBytes }, 'listening')
  } catch (error) {
    await close()
    throw error
  }
  return { close }
}

/** A turn on several resources needs them in one slot, and a template cannot spell a hash tag. */
function checkOneSlot({ routes }: Router): void {
  const route = routes.find(({ templates }) => templates.length > 1)
  if (route) throw badRule('route', route, 'with a Redis Cluster as the store, a route names one resource')
}

function listenAs(flag: string, server: Server, host: string, port: number): Promise<string> {
  return listen(server, host, port).catch((error) => {
    const reason = error.code === 'EADDRINUSE' ? `it is in use. Choose another with ${flag}` : error.message
    throw new StartError(`Cannot listen on port ${port} of ${host}: ${reason}`)
  })
}
