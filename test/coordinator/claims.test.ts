// Who gets a lock behind a standing claim, to the millisecond: the real script on a clock that the test moves.
import { expect, test } from 'vitest'
import { LuaFactory } from 'wasmoon'
import * as codec from '../../coordinator/script/codec.ts'
import { batch, embedded } from '../../coordinator/script/lua/scripts.generated.ts'

const lua = await new LuaFactory().createEngine()
const TERMS = { mode: 'exclusive', weight: 1, ttlMs: 30_000, maxHoldMs: Infinity, owner: 'o' }
const CLAIM = { claims: true }

/** A holder, a waiter that makes its wish and then dies, and one that asks every 100 ms. */
function scene(wish, { holder = {}, via } = {}) {
  const script = lua.doStringSync(`return function(...) ${embedded} end`)(batch)
  let nowMs = Date.now()
  const send = (who, request) => {
    const text = codec.encodeBatch(0, [{ target: codec.targetOf('r', `${who}.1`), request }], `${who} 100 10`)
    const [reply] = script('k', text.replaceAll('\0', '\t'), `${nowMs}000`).split('\r')
    return request.decode(codec.decodeBatch(reply, 1).lines[0])
  }
  const acquire = codec.acquire({ ...TERMS, permits: holder.permits }, 10)
  send('holder', codec.acquire({ ...TERMS, ...holder }, 10, via))
  send('dead', codec.askAgain(acquire, send('dead', acquire), wish))

  /** The holder sends `request`, if there is one, after `ms`. Gives how long the live waiter has waited in all. */
  return (ms, request) => {
    for (let waitedMs = 0; ; ) {
      if (waitedMs === ms && request) send('holder', request)
      if (send('live', acquire).type === 'granted') return waitedMs
      const stepMs = waitedMs < ms ? Math.min(100, ms - waitedMs) : 100
      waitedMs += stepMs
      nowMs += stepMs
    }
  }
}

test('a claim that has just been made is granted, and so is one behind a release that may have run before', () => {
  expect(scene(CLAIM)(10, codec.RELEASE)).toBe(30_010)
  expect(scene(CLAIM)(500, codec.RELEASE_AGAIN)).toBe(30_000)
})

test.for([
  ['releases just after the claim has lapsed', {}, 11, codec.RELEASE, 111],
  ['releases much later', {}, 5000, codec.RELEASE, 5000],
  ['keeps its lock for a while', {}, 5, codec.keep(3000), 3005],
  ['crashes with a short TTL', { holder: { ttlMs: 2500 } }, 0, undefined, 2500],
  ['is a client of the service', { via: 'service.1' }, 50, codec.release('service.1'), 150],
  ['has a permit', { holder: { permits: 1 } }, 50, codec.RELEASE_AGAIN, 150],
])(
  'a dead waiter with a claim costs no more than an offer if the holder %s',
  ([, options, ms, request, waitedMs]) => {
    expect(scene(CLAIM, options)(ms, request)).toBe(waitedMs)
  },
)

test('a slow waiter that dies with no claim delays the others for 2 s, or for as long as it said that it blocks', () => {
  expect(scene({ slowMs: 1500 })(100, codec.RELEASE)).toBe(2000)
  expect(scene({ slowMs: 2800 })(100, codec.RELEASE)).toBe(2800)
})
