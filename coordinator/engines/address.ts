import type { NatMap } from 'ioredis'

export interface Address {
  host: string
  port: number
}

export function nameOf({ host, port }: Partial<Address>): string {
  return `${host}:${port}`
}

/** Where to reach a node that announces `address`. */
export function translate(natMap: NatMap | undefined, address: Address): Address {
  return (typeof natMap === 'function' ? natMap(nameOf(address)) : natMap?.[nameOf(address)]) ?? address
}
