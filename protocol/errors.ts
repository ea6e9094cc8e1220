import { inspect } from 'node:util'

/** The base of every error that Fencepost raises. `code` is stable; messages are for people. */
export abstract class FencepostError extends Error {
  abstract readonly code: string

  constructor(message: string, options?: ErrorOptions) {
    super(message, options)
    this.name = new.target.name
  }
}

export class InvalidArgumentError extends FencepostError {
  readonly code = 'INVALID_ARGUMENT'
}

/** The error for an argument that breaks a rule: "ttlMs must be …, but got '30s'". */
export function invalid(name: string, rule: string, value: unknown): InvalidArgumentError {
  const shown = inspect(value, { depth: -1, maxStringLength: 60, breakLength: Infinity })
  return new InvalidArgumentError(`${name} must be ${rule}, but got ${shown}`)
}
