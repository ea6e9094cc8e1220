import { afterEach, beforeEach, describe, expect, test } from 'vitest'
import { createCoordinator } from '../../coordinator/index.ts'
import { audit } from '../../demo/books.ts'
import { checkout } from '../../demo/checkout.ts'
import { CARD_LIMIT_CENTS, guarded, openShop } from '../../demo/shop.ts'

const OPENING = { hat: 5, scarf: 5, glove: 5 }
const order = { id: 'a/1 é', items: { hat: 1, scarf: 1, glove: 2 }, cents: 900 }
const rivalOrder = { ...order, id: 'b' }
/** It reads the charges and three SKUs, writes the three, and charges. */
const STEPS = [1, 2, 3, 4, 5, 6, 7, 8]
const CHARGE = 8

let locks
let rival
let shop
beforeEach(async () => {
  locks = createCoordinator({ redis: 'embedded' })
  rival = createCoordinator({ redis: 'embedded' })
  shop = await openShop(guarded(), OPENING)
})
afterEach(async () => {
  shop.close()
  await Promise.all([locks.close(), rival.close()])
})

const counts = () => Object.fromEntries([...shop.stock].map(([sku, { count }]) => [sku, count]))
const charged = () => shop.charges.map(({ orderId }) => orderId)

/** Locks whose nth request is made by `faults[n]`. `send` skips the lease's own checks, as a pause does. */
function withFaults(faults) {
  let step = 0
  const faulty = (lease) => ({
    fetch(url, init) {
      const send = () => fetch(url, { ...init, headers: { ...init?.headers, ...lease.headers() } })
      const lose = () =>
        Promise.all([...lease.tokens].map(([name, token]) => rival.revoke(name, { token, reason: 'test' })))
      const fault = faults[++step]
      return fault
        ? fault({ lease, send, lose, proceed: () => lease.fetch(url, init) })
        : lease.fetch(url, init)
    },
  })
  return { withLock: (resources, fn) => locks.withLock(resources, (lease) => fn(faulty(lease))) }
}

async function loseLease({ lease, lose, proceed }) {
  await lose()
  await expect.poll(() => lease.signal.aborted).toBe(true)
  return proceed()
}

async function expectRetryToSellOnce(others = []) {
  expect(await checkout(locks, shop.apis, order)).toBe('paid')
  expect(charged().sort()).toEqual([order, ...others].map(({ id }) => id))
  expect(audit(shop, [order, ...others]).faults).toEqual([])
}

test('reserves each SKU and charges once, however often the order is delivered', async () => {
  const outcomes = await Promise.all([locks, rival, locks].map((each) => checkout(each, shop.apis, order)))
  expect(outcomes).toEqual(['paid', 'paid', 'paid'])
  expect(counts()).toEqual({ hat: 4, scarf: 4, glove: 3 })
  expect(shop.charges).toEqual([{ orderId: order.id, cents: 900, key: 'charge-a%2F1%20%C3%A9' }])
})

test.each([
  ['sold-out', { items: { hat: 1, glove: 6 } }],
  ['declined', { cents: CARD_LIMIT_CENTS + 1 }],
])('an order that is %s keeps no stock', async (outcome, change) => {
  expect(await checkout(locks, shop.apis, { ...order, ...change })).toBe(outcome)
  expect([counts(), charged()]).toEqual([OPENING, []])
})

test.each([0, -1, 1.5])('refuses a quantity of %s', async (hat) => {
  await expect(checkout(locks, shop.apis, { ...order, items: { hat } })).rejects.toThrow('quantity')
  expect([counts(), charged()]).toEqual([OPENING, []])
})

describe.each(STEPS)('at step %i', (step) => {
  test('a lost lease gives the stock back', async () => {
    await expect(checkout(withFaults({ [step]: loseLease }), shop.apis, order)).rejects.toMatchObject({
      code: 'LEASE_LOST',
    })
    expect([counts(), charged()]).toEqual([OPENING, []])
    await expectRetryToSellOnce()
  })

  test('a lost answer leaves the order either paid or undone', async () => {
    const loseAnswer = ({ lease, send }) =>
      lease.observe(send().then(() => Promise.reject(new Error('reset'))))
    const outcome = await checkout(withFaults({ [step]: loseAnswer }), shop.apis, order).catch(String)
    expect(outcome).toBe(step === CHARGE ? 'paid' : 'Error: reset')
    expect(audit(shop, [order])).toMatchObject({ sold: step === CHARGE ? 4 : 0, faults: [] })
    await expectRetryToSellOnce()
  })

  test('a request that arrives after the compensation is refused', async () => {
    let sendLate
    const delay = ({ lease, send }) => {
      sendLate = send
      return lease.observe(Promise.reject(new Error('timed out')))
    }
    await expect(checkout(withFaults({ [step]: delay }), shop.apis, order)).rejects.toThrow('timed out')
    expect((await sendLate()).status).toBe(409)
    expect([counts(), charged()]).toEqual([OPENING, []])
  })

  test.each([
    ['another order', rivalOrder],
    ['the same order', order],
  ])('a pause while %s is sold keeps the books', async (_, sold) => {
    const pause = async ({ lease, lose, send }) => {
      await lose()
      expect(await checkout(rival, shop.apis, sold)).toBe('paid')
      return lease.observe(send())
    }
    await checkout(withFaults({ [step]: pause }), shop.apis, order).catch((error) => {
      expect(error.code).toMatch(/STALE_TOKEN|LEASE_LOST/)
    })
    expect(audit(shop, [order, rivalOrder]).faults).toEqual([])
    await expectRetryToSellOnce(sold === order ? [] : [sold])
  })
})

test.each([1, 2, 3, 4, 5, 6, 7])(
  'a compensation that loses its lease at step %i starts again',
  async (step) => {
    const faults = { [CHARGE]: loseLease, [CHARGE + step]: loseLease }
    await expect(checkout(withFaults(faults), shop.apis, order)).rejects.toMatchObject({ code: 'LEASE_LOST' })
    expect([counts(), charged()]).toEqual([OPENING, []])
  },
)

test('when the compensation keeps failing, the next delivery finishes the order', async () => {
  const faults = { 7: loseLease, 8: loseLease, 9: loseLease, 10: loseLease }
  await expect(checkout(withFaults(faults), shop.apis, order)).rejects.toMatchObject({ code: 'LEASE_LOST' })
  expect(counts()).toEqual({ hat: 4, scarf: 4, glove: 5 })
  await expectRetryToSellOnce()
})
