import { checkChoice, checkOptionNames } from '../protocol/arguments.ts'
import { invalid } from '../protocol/errors.ts'
import type { Resources } from '../protocol/resource.ts'
import type { HeaderSource } from './bids.ts'
import { metricsOn } from './metrics.ts'
import { createMiddleware, type Middleware, type RoutedRequest } from './middleware.ts'
import { checkOptions, type GuardOptions } from './options.ts'
import { type Context, Passage, type Turn } from './passage.ts'
import { queuesOf } from './queues.ts'

export interface RunOptions {
  /** The work only reads, so a shared fence will do. Default false. */
  readOnly?: boolean | undefined
}

export interface Guard<Tx = unknown> {
  /** Guards Express routes. The handler finds its turn in `res.locals.fence`. */
  middleware<Req = RoutedRequest>(resourcesOf: (req: Req) => Resources | Promise<Resources>): Middleware

  /** Runs `work` in its turn if `headers` hold a good fence, and returns its value once that is committed. */
  run<T>(
    resources: Resources,
    headers: HeaderSource,
    work: (turn: Turn<Tx>) => T | PromiseLike<T>,
    options?: RunOptions,
  ): Promise<T>
}

/** The type of `res.locals.fence` behind a guard: `TurnOf<typeof guard>`. */
export type TurnOf<G> = G extends Guard<infer Tx> ? Turn<Tx> : never

export function createGuard<Tx>(options: GuardOptions<Tx>): Guard<Tx> {
  const settings = checkOptions(options)
  const context: Context<Tx> = {
    ...settings,
    queues: queuesOf(settings.store),
    metrics: settings.registry && metricsOn(settings.registry),
  }
  return {
    middleware: (resourcesOf) => createMiddleware(context, resourcesOf),

    async run(resources, headers, work, options = {}) {
      if (typeof work !== 'function') throw invalid('work', 'a function', work)
      checkOptionNames(options, ['readOnly'])
      const readOnly = checkChoice('readOnly', options.readOnly ?? false, [true, false])
      const passage = new Passage(context)
      const turn = await passage.begin(resources, headers, readOnly)
      return runInTurn(passage, async () => work(turn))
    },
  }
}

function runInTurn<T>(passage: Passage<unknown>, work: () => Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    let expired = false
    const expire = () => {
      expired = true
      reject(passage.expire())
    }
    // Work that cannot be rolled back keeps its turn for as long as it runs.
    const timer = passage.rollsBack ? setTimeout(expire, passage.maxTurnMs) : undefined
    const end = async (keep: boolean, settle: () => void) => {
      if (expired) return
      clearTimeout(timer)
      await passage.end(keep)
      settle()
    }
    work()
      .then(
        (value) => end(true, () => resolve(value)),
        (error) => end(false, () => reject(error)),
      )
      .catch(reject)
  })
}
