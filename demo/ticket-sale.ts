// The sale of one ticket, cut into steps so that the acts can pause a worker between them. It has no
// idempotency key and never looks at its lease before a write, so only the APIs can stop it.
// For code to copy, see checkout.ts.
import type { Apis, Order, Stock } from './checkout.ts'
import type { DemoLease, DemoLocks } from './service-locks.ts'

const ATTEMPTS = 5

export class TicketSale {
  readonly #order: Order
  readonly #stockUrl: string
  readonly #chargesUrl: string
  #lease!: DemoLease
  #stock!: Stock

  constructor(apis: Apis, order: Order) {
    this.#order = order
    this.#stockUrl = `${apis.inventory}/stock/ticket`
    this.#chargesUrl = `${apis.payments}/orders/${order.id}/charges`
  }

  /** Locks, and reads both APIs. */
  async begin(locks: DemoLocks): Promise<{ token: number; count: number; reserved: boolean; paid: boolean }> {
    for (let attempt = 1; ; attempt++) {
      const lease = await locks.acquire(['stock:ticket', `order:${this.#order.id}`])
      this.#lease = lease
      try {
        this.#stock = (await (await lease.fetch(this.#stockUrl)).json()) as Stock
        const charges = (await (await lease.fetch(this.#chargesUrl)).json()) as unknown[]
        const reserved = this.#stock.reservations.some(({ orderId }) => orderId === this.#order.id)
        return { token: lease.token, count: this.#stock.count, reserved, paid: charges.length > 0 }
      } catch (error) {
        // A busy machine can cost a lease this short, and a Redis whose clock is behind costs the first one.
        await lease.release()
        if (attempt === ATTEMPTS) throw error
      }
    }
  }

  write(): Promise<Answer> {
    const reservations = [...this.#stock.reservations, { orderId: this.#order.id, quantity: 1 }]
    return this.#send('PUT', this.#stockUrl, { count: this.#stock.count - 1, reservations })
  }

  charge(): Promise<Answer> {
    return this.#send('POST', this.#chargesUrl, { cents: this.#order.cents })
  }

  release(): Promise<boolean> {
    return this.#lease.release()
  }

  async #send(method: string, url: string, body: object): Promise<Answer> {
    const headers = { 'Content-Type': 'application/json', ...this.#lease.headers() }
    const response = await fetch(url, { method, headers, body: JSON.stringify(body) })
    await response.body?.cancel()
    return { ok: response.ok, status: response.status, code: response.headers.get('Fencing-Error') }
  }
}

export interface Answer {
  ok: boolean
  status: number
  /** A guard's refusal. */
  code: string | null
}
