// A checkout to copy from: reserve several SKUs, then charge once.
//
// Fencing keeps other leases out, but it does not make these requests one transaction. So each reservation
// names its order, and the charge comes last and decides: an order that is charged keeps its stock, and any
// other gives it back. Whatever happens, calling `checkout` again with the same order is safe.
import type { Lease } from '../coordinator/index.ts'

export interface Order {
  id: string
  /** Quantities, by SKU. */
  items: Record<string, number>
  cents: number
}

export interface Stock {
  count: number
  reservations: { orderId: string; quantity: number }[]
}

/** Base URLs. The inventory API is guarded by `stock:<sku>`, the payment API by `order:<id>`. */
export interface Apis {
  inventory: string
  payments: string
}

export type Outcome = 'paid' | 'sold-out' | 'declined'

type Fetcher = Pick<Lease, 'fetch'>

/** What the checkout needs of a Coordinator. */
export interface Locks {
  withLock<T>(resources: string[], fn: (lease: Fetcher) => Promise<T>): Promise<T>
}

const UNDO_ATTEMPTS = 3

/** If it rejects, call it again later: it may have been unable to give stock back, or to see the charge. */
export async function checkout(locks: Locks, apis: Apis, order: Order): Promise<Outcome> {
  if (!Object.values(order.items).every((quantity) => Number.isInteger(quantity) && quantity > 0)) {
    throw new RangeError(`Order ${order.id} has a quantity that is not a whole number above 0`)
  }
  const resources = [`order:${order.id}`, ...Object.keys(order.items).map((sku) => `stock:${sku}`)]
  let began = false
  try {
    return await locks.withLock(resources, (lease) => {
      began = true
      return buy(new Purchase(lease, apis, order))
    })
  } catch (error) {
    if (!began) throw error
    // The lease was lost, or an API failed, at an unknown step. Only a new lease can find out which.
    for (let attempt = 1; ; attempt++) {
      const outcome = await locks
        .withLock(resources, (lease) => undo(new Purchase(lease, apis, order)))
        .catch((undoError) => {
          if (attempt === UNDO_ATTEMPTS) throw undoError
        })
      if (outcome === 'paid') return outcome
      if (outcome === 'undone') throw error
    }
  }
}

async function buy(purchase: Purchase): Promise<Outcome> {
  if (await purchase.isCharged()) return 'paid'
  const wanted = (await purchase.readLines()).filter((line) => !line.reserved)
  const inStock = wanted.every(({ stock, quantity }) => stock.count >= quantity)
  if (inStock) {
    for (const line of wanted) await purchase.reserve(line)
    if (await purchase.charge()) return 'paid'
  }
  await purchase.giveBack()
  return inStock ? 'declined' : 'sold-out'
}

/** The fenced reads raise the marks, so a request of the lost lease that is still on its way cannot land. */
async function undo(purchase: Purchase): Promise<'paid' | 'undone'> {
  if (await purchase.isCharged()) return 'paid'
  await purchase.giveBack()
  return 'undone'
}

interface Line {
  url: string
  quantity: number
  stock: Stock
  reserved: boolean
}

/** The two APIs, as one lease uses them for one order. */
class Purchase {
  readonly #lease: Fetcher
  readonly #order: Order
  readonly #inventory: string
  readonly #chargesUrl: string

  constructor(lease: Fetcher, apis: Apis, order: Order) {
    this.#lease = lease
    this.#order = order
    this.#inventory = apis.inventory
    this.#chargesUrl = `${apis.payments}/orders/${encodeURIComponent(order.id)}/charges`
  }

  async isCharged(): Promise<boolean> {
    return (await this.#read<unknown[]>(this.#chargesUrl)).length > 0
  }

  async readLines(): Promise<Line[]> {
    const lines: Line[] = []
    for (const [sku, quantity] of Object.entries(this.#order.items)) {
      const url = `${this.#inventory}/stock/${encodeURIComponent(sku)}`
      const stock = await this.#read<Stock>(url)
      const reserved = stock.reservations.some(({ orderId }) => orderId === this.#order.id)
      lines.push({ url, quantity, stock, reserved })
    }
    return lines
  }

  async reserve({ url, quantity, stock }: Line): Promise<void> {
    const reservations = [...stock.reservations, { orderId: this.#order.id, quantity }]
    await expectOk(await this.#write('PUT', url, { count: stock.count - quantity, reservations }))
  }

  async giveBack(): Promise<void> {
    for (const { url, quantity, stock, reserved } of await this.readLines()) {
      if (!reserved) continue
      const reservations = stock.reservations.filter(({ orderId }) => orderId !== this.#order.id)
      await expectOk(await this.#write('PUT', url, { count: stock.count + quantity, reservations }))
    }
  }

  /** False if the card is declined. The key comes from the order: a token would differ on each attempt. */
  async charge(): Promise<boolean> {
    const { id, cents } = this.#order
    const headers = { 'Idempotency-Key': `charge-${encodeURIComponent(id)}` }
    const response = await this.#write('POST', this.#chargesUrl, { cents }, headers)
    if (response.status !== 402) await expectOk(response)
    return response.ok
  }

  async #read<T>(url: string): Promise<T> {
    return JSON.parse(await expectOk(await this.#lease.fetch(url)))
  }

  #write(method: string, url: string, body: object, headers = {}): Promise<Response> {
    return this.#lease.fetch(url, {
      method,
      headers: { 'Content-Type': 'application/json', ...headers },
      body: JSON.stringify(body),
    })
  }
}

async function expectOk(response: Response): Promise<string> {
  const text = await response.text()
  if (!response.ok) throw new Error(`${response.url} answered ${response.status}: ${text}`)
  return text
}
