import { expect, test } from 'vitest'
import { audit } from '../../demo/books.ts'

const orders = ['1', '2', '3'].map((id) => ({ id, items: { hat: 2 }, cents: 100 }))

test.each([
  ['stock and charges that agree', 2, ['1'], []],
  ['more sold than stocked', 0, ['1', '2', '3'], ['hat oversold by 2']],
  ['a lost update', 2, ['1', '2'], ['hat count off by 2']],
  ['a reservation that was never given back', 0, ['1'], ['hat count off by -2']],
  ['a second charge', 2, ['1', '1'], ['order 1 charged 2 times']],
])('audits %s', (_, left, charged, faults) => {
  const stock = new Map([['hat', { count: left, reservations: [] }]])
  const charges = charged.map((orderId) => ({ orderId }))
  expect(audit({ opening: { hat: 4 }, stock, charges }, orders).faults).toEqual(faults)
})
