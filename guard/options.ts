import { checkChoice, checkInteger, checkOptionNames } from '../protocol/arguments.ts'
import { InvalidArgumentError, invalid } from '../protocol/errors.ts'
import { checkSecret, signerOf } from '../protocol/fence.ts'
import type { Issuer, Store } from './store.ts'
import { checkTrailOptions, TRAIL_OPTIONS, type TrailOptions } from './trail.ts'

export interface GuardOptions<Tx> extends TrailOptions {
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
}

export type Settings<Tx = unknown> = ReturnType<typeof checkOptions<Tx>>

const NAMES = ['store', 'require', 'secret', 'issuer', 'waitMs', 'maxTurnMs', ...TRAIL_OPTIONS]
const DAY_MS = 86_400_000

export function checkOptions<Tx>(options: GuardOptions<Tx>) {
  checkOptionNames(options, NAMES)
  const { store, secret } = options
  if (typeof store?.begin !== 'function') {
    throw invalid('store', 'a store, such as memoryStore() or postgresStore(pool)', store)
  }
  const issuer = checkChoice('issuer', options.issuer ?? 'fencepost', ['fencepost', 'external'])
  const secrets = secret === undefined ? undefined : [secret].flat().map(checkSecret)
  if (secrets?.length === 0) throw new InvalidArgumentError('secret must not be an empty list')
  if (secrets && issuer === 'external') {
    throw new InvalidArgumentError("secret cannot go with issuer 'external', whose tokens are not signed")
  }
  return {
    ...checkTrailOptions(options),
    store,
    issuer,
    signers: secrets?.map(signerOf),
    require: checkChoice('require', options.require ?? 'all', ['all', 'writes', 'none']),
    waitMs: checkWaitMs(options.waitMs),
    maxTurnMs: checkInteger('maxTurnMs', options.maxTurnMs ?? 60_000, 1, DAY_MS),
  }
}

export function checkWaitMs(waitMs: unknown = 5_000): number {
  return checkInteger('waitMs', waitMs, 1, DAY_MS)
}

/** How long a shared store keeps a mark that nobody uses. */
export function checkIdleMs(idleMs: unknown = DAY_MS): number {
  return checkInteger('idleMs', idleMs, 1, 3650 * DAY_MS)
}
