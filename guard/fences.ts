// Reads a request's fences, and makes every check that needs no store.
import { timingSafeEqual } from 'node:crypto'
import type { FenceInContext } from '../protocol/context.ts'
import { invalid } from '../protocol/errors.ts'
import { FENCE_HEADER, type Fence, parseFences, type Signer, signedPart } from '../protocol/fence.ts'
import {
  BadSignatureError,
  FenceRequiredError,
  ImplausibleTokenError,
  MalformedFenceError,
  ReadOnlyFenceError,
  WrongResourceError,
} from '../protocol/refusals.ts'
import { isPlausible } from '../protocol/token.ts'
import type { Settings } from './options.ts'

/** Node's `req.headers`, a fetch `Headers`, `lease.headers()`, or a queue message's headers. */
export type HeaderSource = { get(name: string): unknown } | Readonly<Record<string, unknown>>

const MAX_EXTERNAL_TOKEN = 2n ** 63n - 1n

/** One fence per resource, or none for an unfenced request that `require` lets in. */
export function fencesOf(
  resources: readonly string[],
  headers: HeaderSource,
  readOnly: boolean,
  { require, issuer, signers }: Settings,
): FenceInContext[] {
  const header = headerIn(headers, FENCE_HEADER)
  if (header === undefined) {
    if (require === 'none' || (require === 'writes' && readOnly)) return []
    throw fenceRequired(resources, readOnly)
  }
  if (issuer === 'external') return resources.map((resource) => externalFence(resource, header))

  const fences = parseFences(header)
  return resources.map((resource) => {
    const fence = fences.find((fence) => fence.resource === resource)
    if (!fence) {
      const opened = listOf(fences.map((fence) => fence.resource))
      throw new WrongResourceError(`This request needs a fence for "${resource}", but has one for ${opened}`)
    }
    if (signers) checkSignature(fence, signers)
    if (fence.mode === 'shared' && !readOnly) {
      throw new ReadOnlyFenceError(`A shared lease on "${resource}" cannot write. Take an exclusive one`)
    }
    if (!isPlausible(fence.token)) {
      throw new ImplausibleTokenError(`Token ${fence.token} is more than 24 hours ahead of the guard's clock`)
    }
    return { resource, token: fence.token, leaseId: fence.leaseId, mode: fence.mode }
  })
}

/** For the trail of a request that was refused early: the fence that it shows, unchecked, if that can be read. */
export function shownFence(resources: readonly string[], headers: HeaderSource): FenceInContext | undefined {
  try {
    const header = headerIn(headers, FENCE_HEADER) ?? ''
    if (/^\d+$/.test(header)) return externalFence(resources[0], header)
    const fences = parseFences(header)
    const fence = fences.find(({ resource }) => resources.includes(resource))
    return fence ?? (fences[0] && { ...fences[0], resource: resources[0] })
  } catch {
    return undefined
  }
}

export function listOf(resources: readonly string[]): string {
  const shown = resources.slice(0, 3).map((resource) => `"${resource}"`)
  return shown.join(', ') + (resources.length > 3 ? ` and ${resources.length - 3} more` : '')
}

export function headerIn(headers: HeaderSource, name: string): string | undefined {
  const key = name.toLowerCase()
  if (typeof headers !== 'object' || headers === null) throw invalid('headers', 'an object', headers)
  const value =
    typeof headers.get === 'function'
      ? (headers.get(key) ?? headers.get(name))
      : ((headers as Record<string, unknown>)[key] ??
        Object.entries(headers).find(([other]) => other.toLowerCase() === key)?.[1])
  // String() also joins a repeated header with commas, and decodes a Kafka header's Buffer.
  return value === undefined || value === null ? undefined : String(value)
}

function fenceRequired(resources: readonly string[], readOnly: boolean): FenceRequiredError {
  const advice = readOnly
    ? ". Reads are fenced too, so that no stale write can land between a holder's read and its write. To let browsing reads through, set require: 'writes' (for the proxy, --require writes)"
    : ''
  return new FenceRequiredError(
    `Lock ${listOf(resources)} and send the lease's ${FENCE_HEADER} header${advice}`,
  )
}

function checkSignature(fence: Fence, signers: readonly Signer[]): void {
  if (!fence.signature)
    throw new BadSignatureError("The fence is not signed. Give the coordinator the guard's secret")
  const given = Buffer.from(fence.signature)
  if (!signers.some((sign) => timingSafeEqual(given, Buffer.from(sign(signedPart(fence)))))) {
    throw new BadSignatureError("The fence's signature matches none of the guard's secrets")
  }
}

/** An external issuer never repeats a token, so equal tokens count as one lease. */
function externalFence(resource: string, header: string): FenceInContext {
  if (!/^\d{1,19}$/.test(header) || BigInt(header) > MAX_EXTERNAL_TOKEN) {
    throw new MalformedFenceError(`${FENCE_HEADER} must be a whole number from 0 to ${MAX_EXTERNAL_TOKEN}`)
  }
  return { resource, token: BigInt(header), leaseId: 'external', mode: 'exclusive' }
}
