import { InvalidArgumentError, invalid } from './errors.ts'

export function checkInteger(name: string, value: unknown, min: number, max: number): number {
  if (typeof value === 'number' && Number.isInteger(value) && value >= min && value <= max) return value
  throw invalid(name, `a whole number from ${min} to ${max}`, value)
}

export function checkChoice<const T>(name: string, value: unknown, choices: readonly T[]): T {
  if (choices.includes(value as T)) return value as T
  throw invalid(name, choices.map((choice) => JSON.stringify(choice)).join(' or '), value)
}

/** Refuses an option that nothing reads, such as `ttl` for `ttlMs`: it would silently get the default. */
export function checkOptionNames(options: unknown, known: readonly string[]): void {
  if (typeof options !== 'object' || options === null) throw invalid('options', 'an object', options)
  for (const name in options) {
    if (!known.includes(name)) {
      throw new InvalidArgumentError(`There is no option "${name}". The options are: ${known.join(', ')}`)
    }
  }
}
