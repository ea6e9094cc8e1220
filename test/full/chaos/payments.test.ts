import { expect, test, vi } from 'vitest'
import { playPayments } from '../../chaos/payments/round.ts'

// A round takes 20 s, and several times that on a busy machine.
vi.setConfig({ testTimeout: 240_000 })

const play = (system) => playPayments({ system, seed: 1, payments: 2000 })

// The first frees a dead instance's keys by its missing sign of life. The second also overtakes a frozen one.
// They run one after the other: a client waits 1 s for an answer, which two rounds that share a core cannot give.
test.each(['fencepost', 'fencepost-expiring'])('%s makes each payment once', async (system) => {
  const { problems, begun, retries } = await play(system)
  expect(problems).toEqual([])
  expect(begun).toBeGreaterThanOrEqual(2000)
  expect(retries).toBeGreaterThan(100)
})

test('without keys, the same round books and charges payments twice', async () => {
  const { counts } = await play('nothing')
  expect(counts['booked twice']).toBeGreaterThan(0)
  expect(counts['charged twice']).toBeGreaterThan(0)
})
