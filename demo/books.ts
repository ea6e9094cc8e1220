import type { Order } from './checkout.ts'
import type { Shop } from './shop.ts'

export interface Books {
  /** Items, over all SKUs. An item is sold if its order was charged. */
  stocked: number
  sold: number
  left: number
  /** Empty if the books balance. */
  faults: string[]
}

/** Holds what the payment API has charged against what the inventory API has left. */
export function audit(shop: Pick<Shop, 'opening' | 'stock' | 'charges'>, orders: Order[]): Books {
  const books: Books = { stocked: 0, sold: 0, left: 0, faults: [] }
  const timesCharged = ({ id }: Order): number => shop.charges.filter(({ orderId }) => orderId === id).length
  const paid = orders.filter((order) => timesCharged(order) > 0)

  for (const [sku, { count: left }] of shop.stock) {
    const stocked = shop.opening[sku]
    const sold = paid.reduce((sum, order) => sum + (order.items[sku] ?? 0), 0)
    if (sold > stocked) books.faults.push(`${sku} oversold by ${sold - stocked}`)
    else if (sold + left !== stocked) books.faults.push(`${sku} count off by ${sold + left - stocked}`)
    books.stocked += stocked
    books.sold += sold
    books.left += left
  }
  for (const order of paid) {
    if (timesCharged(order) > 1) books.faults.push(`order ${order.id} charged ${timesCharged(order)} times`)
  }
  return books
}
