import { expect, test } from 'vitest'
import { check } from './checker.ts'

/**
 * A history from the store's journal, in which "a:read" is lease a's read and "a:adjust:-1" its write.
 * Unless `outcomes` says otherwise, each lease was acknowledged, 100 ms after the one before.
 */
function historyOf(resource, steps, value, { outcomes = {}, ...rest } = {}) {
  const document = `${resource}/0`
  const journal = steps.split(' ').map((step) => {
    const [attempt, action, number = 0] = step.split(':')
    return { attempt, document, action, number: Number(number) }
  })
  const attempts = [...new Set(journal.map(({ attempt }) => attempt))].map((id, index) => ({
    id,
    worker: 0,
    resource,
    document,
    grantedAt: index * 100,
    endedAt: index * 100 + 100,
    outcome: outcomes[id] ?? 'acknowledged',
  }))
  const round = { resources: [resource], workers: 1, recoveryMs: 1000 }
  const documents = { [document]: value }
  return { round, endedAt: 400, attempts, strikes: [], journal, documents, crashes: [], ...rest }
}

const IN_TURN = 'a:read a:replace b:read b:replace'
const found = (history) =>
  check(history).violations.map(({ kind, attempt }) => `${kind} ${attempt ?? ''}`.trim())

test('passes leases that took turns', () => {
  expect(check(historyOf('set', IN_TURN, 'a b'))).toEqual({
    acknowledged: 2,
    lost: 0,
    refused: 0,
    recoveryMs: 200,
    recovered: true,
    violations: [],
  })
  expect(found(historyOf('stock', 'a:read a:adjust:1 b:read b:adjust:-1', '0'))).toEqual([])
  expect(found(historyOf('payment', 'a:read a:charge:0 b:read b:charge:1', '2'))).toEqual([])
})

test('passes a stale holder that was refused', () => {
  const verdict = check(historyOf('set', 'a:read b:read b:replace', 'b', { outcomes: { a: 'refused' } }))
  expect(verdict).toMatchObject({ acknowledged: 1, refused: 1, violations: [] })
})

test('lets a write of unknown outcome land or not', () => {
  const outcomes = { a: 'unknown' }
  expect(found(historyOf('set', IN_TURN, 'a b', { outcomes }))).toEqual([])
  expect(found(historyOf('set', 'a:read b:read b:replace', 'b', { outcomes }))).toEqual([])
})

test('finds an update that a stale holder overwrote', () => {
  const history = historyOf('set', 'a:read b:read b:replace a:replace', 'a')
  expect(found(history)).toEqual(['lost b', 'interleaved a'])
  expect(check(history).lost).toBe(1)
})

test('finds the loss that rising tokens allow: B reads, A writes, B writes', () => {
  const history = historyOf('set', 'a:read b:read a:replace b:replace', 'b')
  expect(found(history)).toEqual(['lost a', 'interleaved a', 'interleaved b'])
})

test('checks every resource of the set workload', () => {
  expect(found(historyOf('set2', IN_TURN, 'b'))).toEqual(['lost a'])
})

test('does not take one member for another that contains it', () => {
  expect(found(historyOf('set', IN_TURN, 'aa b'))).toEqual(['lost a'])
})

test('finds an acknowledged write that was rolled back', () => {
  expect(found(historyOf('payment', 'a:read b:read b:charge:0', '1'))).toEqual(['lost a'])
})

test('finds a refused write that took effect', () => {
  expect(found(historyOf('set', IN_TURN, 'a b', { outcomes: { a: 'refused' } }))).toEqual(['phantom a'])
})

test('finds interleaving that happened to do no harm', () => {
  expect(found(historyOf('stock', 'a:read b:read b:adjust:1 a:adjust:1', '2'))).toEqual(['interleaved a'])
})

test('finds interleaving across two documents of one resource', () => {
  const history = historyOf('set', 'a:read b:read a:replace', 'a', { outcomes: { b: 'refused' } })
  history.journal[1].document = 'set/1'
  expect(found(history)).toEqual(['interleaved a'])
})

test('finds stock that went negative and came back', () => {
  expect(found(historyOf('stock', 'a:adjust:1 b:adjust:-1 c:adjust:-1 d:adjust:1', '0'))).toEqual([
    'oversold c',
  ])
})

test('finds a count that its changes do not add up to', () => {
  expect(found(historyOf('stock', 'a:adjust:1 b:adjust:1', '1'))).toEqual(['lost'])
})

test('finds an order that was charged twice', () => {
  expect(found(historyOf('payment', 'a:charge:0 b:charge:1 c:charge:0', '1'))).toEqual(['charged-twice c'])
})

test('counts recovery from the end of the last overlapping fault', () => {
  const strikes = [
    { from: 150, to: 5000 },
    { from: 200, to: 300 },
  ]
  const history = historyOf('set', IN_TURN, 'a b', { strikes, endedAt: 6100 })
  history.attempts[1].endedAt = 5900
  expect(check(history)).toMatchObject({ recoveryMs: 900, violations: [] })
  history.attempts[1].endedAt = 6001
  expect(check(history)).toMatchObject({ recovered: true, violations: [{ kind: 'stalled' }] })
})

test('finds a resource that stopped for good, or never started', () => {
  const stopped = historyOf('set', IN_TURN, 'a b', { endedAt: 2000 })
  expect(check(stopped)).toMatchObject({ recovered: false, violations: [{ kind: 'stalled' }] })
  const idle = historyOf('set', IN_TURN, 'a b', { endedAt: 1100 })
  idle.round.resources.push('stock')
  expect(check(idle).violations[0].message).toMatch(/^stock had no update/)
})

test('finds a worker that never came back while the others did', () => {
  const history = historyOf('set', IN_TURN, 'a b', { strikes: [{ from: 110, to: 120 }] })
  history.round.workers = 2
  history.attempts[0].worker = 1
  expect(check(history).violations).toEqual([
    { kind: 'stalled', message: expect.stringMatching(/^worker 2/) },
  ])
})

test('reports a crash', () => {
  expect(found(historyOf('set', IN_TURN, 'a b', { crashes: ['TypeError'] }))).toEqual(['crashed'])
})
