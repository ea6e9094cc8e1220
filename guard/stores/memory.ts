// Marks for one process, in two generations. When the young one is full the old one is forgotten, and the
// floor rises to its highest token.
import { checkInteger, checkOptionNames } from '../../protocol/arguments.ts'
import { tokenAt } from '../../protocol/token.ts'
import { floorMark, type Mark, NO_FLOOR } from '../rule.ts'
import { checkIssuer, type Issuer, type Store, type Transaction } from '../store.ts'

export interface MemoryStoreOptions {
  /** The most marks to keep. At least the latest half of them are always kept. Default 200,000. */
  maxMarks?: number | undefined
}

const NO_TRANSACTION: Transaction<undefined> = { tx: undefined, rollsBack: false, end() {} }

export function memoryStore(options: MemoryStoreOptions = {}): Store<undefined> {
  checkOptionNames(options, ['maxMarks'])
  const maxMarks = checkInteger('maxMarks', options.maxMarks ?? 200_000, 2, 10_000_000)
  let young = new Map<string, Mark>()
  let old = new Map<string, Mark>()
  // An earlier process may have admitted any token issued before now.
  let floor = BigInt(tokenAt(Date.now()) - 1)
  let issuer: Issuer | undefined

  function forgetOld(): void {
    for (const [resource, { high }] of old) if (high > floor && !young.has(resource)) floor = high
    old = young
    young = new Map()
  }

  return {
    begin(claim) {
      issuer ??= claim.issuer
      checkIssuer(issuer, claim.issuer)
      const absent = floorMark(issuer === 'external' ? NO_FLOOR : floor)
      const { resources } = claim
      const marks = claim.admit(resources.map((name) => young.get(name) ?? old.get(name) ?? absent))
      for (const [index, mark] of marks.entries()) {
        if (mark !== absent) young.set(resources[index], mark)
      }
      if (issuer !== 'external' && young.size >= maxMarks / 2) forgetOld()
      return NO_TRANSACTION
    },
  }
}
