// The script's shortcuts say a second time what its operations do, so this holds the two together.
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { LuaFactory } from 'wasmoon'
import { batch, embedded } from '../../coordinator/script/lua/scripts.generated.ts'

const SHORTCUTS = 'if not (deferred and deferred[field]) then'
const START_MS = 1_800_000_000_000
const NAMES = ['r:a', 'r:b']

const id = fc.constantFrom('c.1', 'c.11', 'c.2')
const terms = fc
  .tuple(fc.constantFrom('exclusive', 'exclusive', 'shared', '2', '2+1'), fc.constantFrom(100, 300))
  .map(([kind, ttlMs]) => `${kind} ${ttlMs} 0 - owner`)
const request = fc.oneof(
  terms.map((text) => `acquire 5 ${text}`),
  fc.tuple(id, terms).map(([oldId, text]) => `resume ${oldId} ${text}`),
  fc.constantFrom('release', 'release', 'release -', 'renew', 'keep 150'),
)
const call = fc.record({
  afterMs: fc.constantFrom(0, 50, 100, 200),
  operations: fc.array(fc.tuple(fc.constantFrom(...NAMES), id, request), { minLength: 1, maxLength: 4 }),
})

async function load(source) {
  const lua = await new LuaFactory().createEngine()
  return lua.doStringSync(`return function(...) ${embedded} end`)(source)
}

/** What each call replies, and the locks that it leaves. Shortcuts mint first, so tokens keep only their order. */
function play(script, key, calls) {
  let nowMs = START_MS
  const run = (operations) => {
    const columns = [0, 1, 2].flatMap((column) => operations.map((operation) => operation[column]))
    const words = [0, nowMs, 'c 100 10', operations.length, ...columns, ''].join('\t')
    return script(key, words, `${nowMs}000`).split('\r')[0].split('\n').slice(1)
  }
  const seen = Object.fromEntries(NAMES.map((name) => [name, []]))
  for (const { afterMs, operations } of calls) {
    nowMs += afterMs
    const replies = run(operations)
    for (const [i, [name]] of operations.entries()) seen[name].push(replies[i])
    const locks = run([['-', '-', 'list 0']])[0].split('|')
    for (const name of NAMES) seen[name].push(locks.find((lock) => lock.startsWith(`${name.slice(2)} `)))
  }
  return Object.values(seen).map((lines) => {
    const text = lines.join('\n')
    const tokens = [...new Set(text.match(/\d{16}/g))].sort()
    return text.replace(/\d{16}/g, (token) => `token${tokens.indexOf(token)}`)
  })
}

test('the script replies and stores the same with its shortcuts and without', async () => {
  expect(batch).toContain(SHORTCUTS)
  const [quick, plain] = [await load(batch), await load(batch.replace(SHORTCUTS, 'if false then'))]
  let keys = 0
  fc.assert(
    fc.property(fc.array(call, { maxLength: 8 }), (calls) => {
      const key = `k${keys++}`
      expect(play(quick, key, calls)).toEqual(play(plain, key, calls))
    }),
    { seed: 1, numRuns: 2000 },
  )
})
