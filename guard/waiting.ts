// Waiting on a store: for its answer, and for other processes to get out of the way.

import { TurnTimeoutError } from '../protocol/refusals.ts'
import { clearInterval, nextLoop, performance, setInterval, sleep } from '../protocol/time.ts'

/** How long a store gets to connect, or to answer one call. */
export const ANSWER_MS = 5000
/** A waiter keeps its place in a store's queue this long after it last asked. */
export const PLACE_MS = 1000
const MAX_PAUSE_MS = 50
const TICKS = 5

/**
 * Drivers wait for a silent server for minutes, so the deadline has to be ours. It counts ticks and not time, so that
 * a pause of this process is not taken for the store's silence.
 */
export function within<T>(
  limitMs: number,
  answer: Promise<T>,
  onSilence?: (error: Error) => void,
): Promise<T> {
  return new Promise((resolve, reject) => {
    let ticks = 0
    const timer = setInterval(
      () => {
        if (++ticks < TICKS) return
        clearInterval(timer)
        const silence = new Error(`No answer from the store in ${limitMs} ms`)
        reject(silence)
        onSilence?.(silence)
      },
      Math.ceil(limitMs / TICKS),
    )
    answer.then(resolve, reject).then(() => clearInterval(timer))
  })
}

/** Repeats `attempt` until it gives something, ever less often. After `waitMs` it throws a TurnTimeoutError. */
export async function poll<T>(
  waitMs: number,
  attempt: () => T | undefined | Promise<T | undefined>,
  obstacle = 'another instance of the guard has it',
): Promise<T> {
  const start = performance.now()
  for (;;) {
    const result = await attempt()
    if (result !== undefined) return result
    const waitedMs = performance.now() - start
    if (waitedMs >= waitMs) throw new TurnTimeoutError(`The turn did not come: ${obstacle}`)
    await sleep(Math.min(waitedMs / 8, MAX_PAUSE_MS) * (0.5 + Math.random()))
  }
}

/** The calls made in one tick of the event loop share one `run`, and its result. */
export function perTick<Item, Result>(
  run: (items: Item[]) => Promise<Result>,
): (item: Item) => Promise<Result> {
  let next: { items: Item[]; result: Promise<Result> } | undefined
  return (item) => {
    if (!next) {
      const items: Item[] = []
      const result = nextLoop().then(() => {
        next = undefined
        return run(items)
      })
      next = { items, result }
    }
    next.items.push(item)
    return next.result
  }
}
