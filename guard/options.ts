import type { Registry } from 'prom-client'
import { checkChoice, checkInteger, checkOptionNames } from '../protocol/arguments.ts'
import { InvalidArgumentError, invalid } from '../protocol/errors.ts'
import { checkSecret } from '../protocol/fence.ts'
import type { Issuer, Store } from './store.ts'

export interface GuardOptions<Tx> {
  /** Where the marks are kept. */
  store: Store<Tx>
  /** Which requests need a fence. Default `'all'`. */
  require?: 'all' | 'writes' | 'none' | undefined
  /** Admits only fences signed with this secret, or with any in this list. */
  secret?: string | readonly string[] | undefined
  /** `'external'` takes a bare integer from etcd, ZooKeeper or Redisson. Default `'fencepost'`. */
  issuer?: Issuer | undefined
  /** How long a request waits for its turn. Default 5,000. */
  waitMs?: number | undefined
  /** How long a request may keep its turn. Default 60,000. */
  maxTurnMs?: number | undefined
  /** A prom-client registry for the guard's metrics. */
  registry?: Registry | undefined
  /** Hears of store failures and overlong turns. Default: a process warning, at most one in 10 s. */
  onError?: ((error: Error) => void) | undefined
}

export type Settings<Tx = unknown> = ReturnType<typeof checkOptions<Tx>>

const NAMES = ['store', 'require', 'secret', 'issuer', 'waitMs', 'maxTurnMs', 'registry', 'onError']
const DAY_MS = 86_400_000
const WARNING_GAP_MS = 10_000

export function checkOptions<Tx>(options: GuardOptions<Tx>) {
  checkOptionNames(options, NAMES)
  const { store, secret, registry, onError = sparseWarnings() } = options
  if (typeof store?.begin !== 'function') {
    throw invalid('store', 'a store, such as memoryStore() or postgresStore(pool)', store)
  }
  if (registry !== undefined && typeof registry?.getSingleMetric !== 'function') {
    throw invalid('registry', 'a prom-client Registry', registry)
  }
  if (typeof onError !== 'function') throw invalid('onError', 'a function', onError)
  const issuer = checkChoice('issuer', options.issuer ?? 'fencepost', ['fencepost', 'external'])
  const secrets = secret === undefined ? undefined : [secret].flat().map(checkSecret)
  if (secrets?.length === 0) throw new InvalidArgumentError('secret must not be an empty list')
  if (secrets && issuer === 'external') {
    throw new InvalidArgumentError("secret cannot go with issuer 'external', whose tokens are not signed")
  }
  return {
    store,
    issuer,
    secrets,
    registry,
    onError,
    require: checkChoice('require', options.require ?? 'all', ['all', 'writes', 'none']),
    waitMs: checkInteger('waitMs', options.waitMs ?? 5_000, 1, DAY_MS),
    maxTurnMs: checkInteger('maxTurnMs', options.maxTurnMs ?? 60_000, 1, DAY_MS),
  }
}

/** How long a shared store keeps a mark that nobody uses. */
export function checkIdleMs(idleMs: unknown = DAY_MS): number {
  return checkInteger('idleMs', idleMs, 1, 3650 * DAY_MS)
}

/** A store that is down fails every request, which must not flood the log. */
function sparseWarnings(): (error: Error) => void {
  let quietUntil = 0
  return ({ name, message, cause }) => {
    if (performance.now() < quietUntil) return
    quietUntil = performance.now() + WARNING_GAP_MS
    process.emitWarning(message, { type: name, detail: cause === undefined ? undefined : String(cause) })
  }
}
