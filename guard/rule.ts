// The admission rule. Every store asks this file; none restates it.
import type { Mode } from '../protocol/fence.ts'

/** What the rule needs of a fence. Tokens are bigints here, because an external issuer's reach 2^63-1. */
export interface Bid {
  token: bigint
  leaseId: string
  mode: Mode
}

/** What a store remembers of one resource. */
export interface Mark {
  /** The highest token admitted. */
  readonly high: bigint
  /** The lease that `high` came from, or '' if that lease was shared. */
  readonly holder: string
  /** The highest exclusive token admitted. */
  readonly exclusive: bigint
}

export function admits(mark: Mark, { token, leaseId, mode }: Bid): boolean {
  if (mode === 'shared') return token > mark.exclusive
  // A Redis rollback can issue one number twice, so an equal token must come from the same lease.
  return token > mark.high || (token === mark.high && leaseId === mark.holder)
}

/** The mark once `bid` is admitted. Reads raise it too: otherwise B reads, stale A writes, B overwrites. */
export function raise(mark: Mark, { token, leaseId, mode }: Bid): Mark {
  if (token <= mark.high) return mark
  return mode === 'shared'
    ? { high: token, holder: '', exclusive: mark.exclusive }
    : { high: token, holder: leaseId, exclusive: token }
}

/** The floor of a store that has forgotten nothing. ZooKeeper's first sequence number is 0. */
export const NO_FLOOR = -1n

/** Stands in for an absent mark, and refuses all that a forgotten mark at or below `floor` would have. */
export function floorMark(floor: bigint = NO_FLOOR): Mark {
  return { high: floor, holder: '', exclusive: floor }
}
