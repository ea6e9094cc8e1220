import { expect, onTestFinished, test } from 'vitest'
import { Cast } from './cast.ts'
import { check } from './checker.ts'
import { playRound } from './round.ts'

test('five processes lose no update while holders freeze, handlers stall and Redis loses its data', async () => {
  const cast = new Cast()
  onTestFinished(() => cast.stop())
  const history = await playRound(cast, {
    system: 'fencepost',
    store: 'memory',
    fault: 'pauses and amnesia',
    seed: 1,
    durationMs: 10_000,
    tracks: [['holder-frozen'], ['flushall'], ['restart-empty']],
    gapMs: (name) => (name === 'holder-frozen' ? [200, 600] : [1500, 2500]),
    terms: { ttlMs: 300, resources: ['set'] },
    extras: { stallEvery: 100 },
  })

  const { violations, acknowledged } = check(history)
  expect(violations).toEqual([])
  expect(acknowledged).toBeGreaterThan(100)
  const struck = new Set(history.strikes.map(({ fault }) => fault))
  expect(struck).toEqual(new Set(['holder-frozen', 'flushall', 'restart-empty']))
  // Stale writes did reach the guard.
  expect(history.attempts.map(({ reason }) => reason)).toContain('STALE_TOKEN')
})
