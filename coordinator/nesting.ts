import { AsyncLocalStorage } from 'node:async_hooks'
import type { HeldLease } from './held-lease.ts'
import type { Turns } from './turns.ts'

/** A running `withLock` callback. */
export class Scope {
  readonly lease: HeldLease
  /** The names of the turns it has from the scopes it re-entered, and those scopes. */
  turnsHeld: readonly string[] | undefined
  lenders: readonly Scope[] | undefined
  /** The turns that its own nested calls take, made at the first re-entry. */
  turns: Turns | undefined
  /** False once the callback has returned. */
  open = true

  constructor(lease: HeldLease) {
    this.lease = lease
  }
}

const NONE: readonly Scope[] = []

/** Tracks which `withLock` callbacks enclose the running code, by async context. */
export class Nesting {
  running = 0
  readonly #storage = new AsyncLocalStorage<readonly Scope[]>()

  /**
   * Outermost first. A callback that has returned no longer counts, so a task that outlives it acquires
   * afresh; except for the nested calls it is still waiting for, and what they call.
   */
  enclosing(): readonly Scope[] {
    const all = this.#storage.getStore() ?? NONE
    if (all === NONE || all.every((scope) => scope.open)) return all
    const live: Scope[] = []
    for (const scope of all.toReversed()) {
      if (scope.open || live.some((inner) => inner.lenders?.includes(scope))) live.unshift(scope)
    }
    return live
  }

  run<T>(enclosing: readonly Scope[], scope: Scope, fn: (lease: HeldLease) => T): T {
    return this.#storage.run(enclosing.length === 0 ? [scope] : [...enclosing, scope], fn, scope.lease)
  }

  /** Our timers and sockets inherit the context of whichever call made them. A user's listener must not. */
  outside(fn: () => void): void {
    if (this.#storage.getStore()) this.#storage.run(NONE, fn)
    else fn()
  }

  /** Before Node 24, an enabled AsyncLocalStorage slows down every promise in the process. */
  restIfIdle(): void {
    if (this.running === 0) this.#storage.disable()
  }
}
