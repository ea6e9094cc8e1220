import { InvalidArgumentError } from '../protocol/errors.ts'
import { checkResources } from '../protocol/resource.ts'
import type { Hold } from './hold.ts'
import type { LockOptions } from './options.ts'

const PREFIX = 'handoff1.'

/** A handed-off lease as one URL-safe word: its terms, and the lease id of each resource. */
export function formatHandle(holds: readonly Hold[]): string {
  const { mode, ttlMs, options } = holds[0].plan
  const body = { mode, ttlMs, permits: options.permits, ids: holds.map((hold) => [hold.resource, hold.id]) }
  return PREFIX + Buffer.from(JSON.stringify(body)).toString('base64url')
}

export function parseHandle(handle: string): { options: LockOptions; ids: Map<string, string> } {
  try {
    const { mode, ttlMs, permits, ids } = JSON.parse(
      Buffer.from(handle.slice(PREFIX.length), 'base64url').toString(),
    )
    const byResource = new Map<string, string>(ids)
    checkResources([...byResource.keys()])
    if (handle.startsWith(PREFIX) && [...byResource.values()].every((id) => /^[\w.-]{1,64}$/.test(id))) {
      return { options: { mode, ttlMs, permits }, ids: byResource }
    }
  } catch {}
  throw new InvalidArgumentError('handle must be a string that lease.handoff() returned')
}
