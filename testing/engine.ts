import { type Coordinator, createCoordinator } from '../coordinator/coordinator.ts'
import { EmbeddedRedis } from '../coordinator/engines/embedded.ts'
import type { CoordinatorOptions } from '../coordinator/options.ts'
import { checkInteger } from '../protocol/arguments.ts'
import { checkName, encodeWord } from '../protocol/resource.ts'

/** A Redis of its own for one test, in process, with controls that a real one lacks. */
export function createTestEngine(): TestEngine {
  return new TestEngine()
}

export class TestEngine implements AsyncDisposable {
  readonly #redis = new EmbeddedRedis()
  readonly #coordinators: Coordinator[] = []

  /** A coordinator on this engine. Two of them behave like two processes on one Redis. */
  coordinator(options: Omit<CoordinatorOptions, 'redis'> = {}): Coordinator {
    const locks = createCoordinator({ ...options, redis: this.#redis })
    this.#coordinators.push(locks)
    return locks
  }

  /**
   * Moves the engine's clock, as if every holder had been paused for that long. Leases whose TTL has passed
   * are lost, and their signals have aborted when this resolves. `waitMs` and `maxHoldMs` go by real time.
   */
  async advance(ms: number): Promise<void> {
    this.#redis.clockOffsetMs += checkInteger('ms', ms, 0, Number.MAX_SAFE_INTEGER)
    for (const key of this.#redis.keys) {
      // The first pass may begin in the middle of the hash.
      for (let passes = 0; passes < 2; )
        if ((await this.#redis.perform(key, '-', 'sweep')) === 'done') passes++
    }
  }

  /** Ends every hold on the resource as if its TTL had run out. */
  async expire(resource: string): Promise<void> {
    const field = `r:${encodeWord(checkName('resource', resource))}`
    for (const key of this.#redis.keys) await this.#redis.perform(key, field, 'expire')
  }

  /** Makes the engine unreachable until the returned function is called. It keeps its data. */
  outage(): () => void {
    this.#redis.down = true
    return () => {
      this.#redis.down = false
    }
  }

  /** Closes its coordinators at once. */
  async close(): Promise<void> {
    await Promise.all(this.#coordinators.map((locks) => locks.close({ timeoutMs: 0 })))
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close()
  }
}
