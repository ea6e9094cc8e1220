// The fence's wire format. One fence per resource, separated by commas:
//
//   Fencing-Token: stock:42;token=1798891200000001;lease=Vq3x9TkA1b2c.7;mode=exclusive;sig=…
import { hash } from 'node:crypto'
import { InvalidArgumentError } from './errors.ts'
import { MalformedFenceError } from './refusals.ts'
import { checkName, decodeWord, encodeWord, MAX_RESOURCES } from './resource.ts'

export const FENCE_HEADER = 'Fencing-Token'

export type Mode = 'exclusive' | 'shared'

export interface Fence {
  resource: string
  token: number
  leaseId: string
  mode: Mode
  signature?: string | undefined
}

const FENCE =
  /^([!-:<-~]+);token=([1-9]\d{0,15});lease=([\w.-]{1,64});mode=(exclusive|shared)(?:;sig=([\w-]{22}))?$/
const MIN_SECRET_LENGTH = 16
const [BLOCK_BYTES, DIGEST_BYTES] = [64, 32]

/** Always ASCII. */
export function signedPart({ resource, token, leaseId, mode }: Fence): string {
  return `${encodeWord(resource)};token=${token};lease=${leaseId};mode=${mode}`
}

/** Gives the signature of all that precedes `;sig=`. */
export type Signer = (text: string) => string

/**
 * The first 22 base64url characters (132 bits) of an HMAC-SHA256. It is the two hashes of RFC 2104, because
 * `createHmac` sets up its key for every message, and so takes nearly as long as a whole lock cycle.
 */
export function signerOf(secret: string): Signer {
  const key = Buffer.alloc(BLOCK_BYTES)
  const bytes = Buffer.from(secret)
  key.set(bytes.length > BLOCK_BYTES ? hash('sha256', bytes, 'buffer') : bytes)
  const padded = (pad: number, room: number) =>
    Buffer.alloc(
      BLOCK_BYTES + room,
      key.map((byte) => byte ^ pad),
    )
  let inner = padded(0x36, 0)
  const outer = padded(0x5c, DIGEST_BYTES)
  return (text) => {
    if (inner.length < BLOCK_BYTES + text.length) inner = padded(0x36, text.length)
    const length = BLOCK_BYTES + inner.write(text, BLOCK_BYTES, 'binary')
    outer.write(
      hash('sha256', new Uint8Array(inner.buffer, inner.byteOffset, length), 'binary'),
      BLOCK_BYTES,
      'binary',
    )
    return hash('sha256', outer, 'base64url').slice(0, 22)
  }
}

export function formatFences(fences: readonly Fence[], sign?: Signer): string {
  let header = ''
  for (const fence of fences) {
    const part = signedPart(fence)
    header += (header && ', ') + (sign ? `${part};sig=${sign(part)}` : part)
  }
  return header
}

export function parseFences(header: string): Fence[] {
  const parts = header.split(',', MAX_RESOURCES + 1)
  if (parts.length > MAX_RESOURCES) {
    throw new MalformedFenceError(`${FENCE_HEADER} holds more than ${MAX_RESOURCES} fences`)
  }
  return parts.map((part) => parseFence(part.trim()))
}

function parseFence(text: string): Fence {
  const [, word, digits, leaseId, mode, signature] = FENCE.exec(text) ?? []
  const token = Number(digits)
  if (!Number.isSafeInteger(token)) {
    throw new MalformedFenceError(
      `${FENCE_HEADER} must read "<resource>;token=<n>;lease=<id>;mode=<mode>". Send the lease's whole fence, not only its token`,
    )
  }
  try {
    return {
      resource: checkName('resource', decodeWord(word)),
      token,
      leaseId,
      mode: mode as Mode,
      signature,
    }
  } catch (cause) {
    throw new MalformedFenceError(`${FENCE_HEADER} names no valid resource`, { cause })
  }
}

/** The error never shows the value. */
export function checkSecret(secret: unknown): string {
  if (typeof secret === 'string' && secret.length >= MIN_SECRET_LENGTH) return secret
  throw new InvalidArgumentError(`secret must be a string of at least ${MIN_SECRET_LENGTH} characters`)
}
