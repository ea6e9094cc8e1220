// Makes the requests of one process take turns, in arrival order. They wait here, and not in the store,
// so that a hot resource uses one database connection however many requests want it.
import { TurnTimeoutError } from '../protocol/refusals.ts'

const MAX_WAITING = 10_000

interface Queue {
  /** Who has the turn, for the message that a waiter gets when it gives up. */
  occupant: string
  since: number
  waiting?: Set<() => void>
}

export class Queues {
  readonly #queues = new Map<string, Queue>()

  /** Returns a promise only if it has to wait. `deadline` is on the clock of `performance.now()`. */
  take(resource: string, occupant: string, deadline: number): Promise<void> | undefined {
    const queue = this.#queues.get(resource)
    if (!queue) return void this.#queues.set(resource, { occupant, since: performance.now() })

    queue.waiting ??= new Set()
    const { waiting } = queue
    return new Promise((resolve, reject) => {
      const giveUp = () => {
        waiting.delete(wake)
        const heldMs = Math.round(performance.now() - queue.since)
        reject(
          new TurnTimeoutError(
            `The turn on "${resource}" did not come: ${queue.occupant} has had it for ${heldMs} ms, with ${waiting.size} more waiting`,
          ),
        )
      }
      const wake = () => {
        clearTimeout(timer)
        queue.occupant = occupant
        queue.since = performance.now()
        resolve()
      }
      if (waiting.size >= MAX_WAITING) return giveUp()
      const timer = setTimeout(giveUp, Math.max(1, Math.ceil(deadline - performance.now())))
      waiting.add(wake)
    })
  }

  pass(resource: string): void {
    const waiting = this.#queues.get(resource)?.waiting
    const wake = waiting?.values().next().value
    if (!wake) return void this.#queues.delete(resource)
    waiting.delete(wake)
    wake()
  }
}

const shared = new WeakMap<object, Queues>()

/** Two guards on one store must share its queues, as must two stores on one SQLite connection. */
export function queuesOf(owner: object): Queues {
  const queues = shared.get(owner) ?? new Queues()
  shared.set(owner, queues)
  return queues
}

/** For a store whose lock stayed with another process. */
export function turnTakenElsewhere(cause?: unknown): TurnTimeoutError {
  return new TurnTimeoutError('The turn did not come: another instance of the guard has it', { cause })
}
