import { createHash } from 'node:crypto'

/** The same words give the same choices. */
export function randomFrom(...words: (string | number)[]) {
  let draws = 0
  const between = (low: number, high: number) =>
    low + (createHash('sha256').update(`${words} ${draws++}`).digest().readUInt32BE() % (high - low + 1))
  return { between, pick: <T>(choices: T[]) => choices[between(0, choices.length - 1)] }
}
