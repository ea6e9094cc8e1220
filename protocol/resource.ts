import { invalid } from './errors.ts'

export const MAX_NAME_BYTES = 512
export const MAX_RESOURCES = 128

/** One resource's name, or several. */
export type Resources = string | readonly string[]

/** A lone surrogate is refused because UTF-8 would turn two different names into one. */
export function checkName(what: string, name: unknown): string {
  if (typeof name !== 'string' || name === '' || !name.isWellFormed()) {
    throw invalid(what, 'a non-empty string of well-formed Unicode', name)
  }
  if (name.length * 3 > MAX_NAME_BYTES && Buffer.byteLength(name) > MAX_NAME_BYTES) {
    throw invalid(what, `at most ${MAX_NAME_BYTES} bytes of UTF-8`, name)
  }
  return name
}

/** The distinct names in the order the caller gave them. Both sides take them in sorted order. */
export function checkResources(resources: unknown): string[] {
  if (!Array.isArray(resources)) return [checkName('resource', resources)]
  if (resources.length === 0 || resources.length > MAX_RESOURCES) {
    throw invalid('resources', `a list of 1 to ${MAX_RESOURCES} names`, resources.length)
  }
  return [...new Set(Array.from(resources, (name) => checkName('resource', name)))]
}

const UNSAFE = /[^\w.~:/@!*'()-]/
const UNSAFE_RUNS = new RegExp(`${UNSAFE.source}+`, 'g')

/** Percent-encodes text into one ASCII word, leaving `stock:42` or `eu/orders/7` as they are. */
export function encodeWord(text: string): string {
  return UNSAFE.test(text) ? text.replace(UNSAFE_RUNS, encodeURIComponent) : text
}

/** Throws a URIError on a broken escape. */
export function decodeWord(word: string): string {
  return word.includes('%') ? decodeURIComponent(word) : word
}
