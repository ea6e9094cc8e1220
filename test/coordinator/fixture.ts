import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { fileURLToPath } from 'node:url'
import { test as base } from 'vitest'
import { createCoordinator } from '../../coordinator/index.ts'
import { start, stop } from '../support/processes.ts'
import { startRedis } from '../support/redis.ts'
import { startRelay } from '../support/relay.ts'

const PACKAGE = fileURLToPath(new URL('../..', import.meta.url))

/** Each test has a Redis of its own, to break as it likes. */
export const test = base.extend({
  redis: async ({ task: _ }, use) => {
    const redis = await startRedis()
    await use(redis)
    await redis.stop()
  },
  relay: async ({ redis }, use) => {
    const relay = await startRelay(redis.port)
    await use(Object.assign(relay, { url: `redis://127.0.0.1:${relay.port}` }))
    await relay.stop()
  },
  prefix: ({ task: _ }, use) => use(randomUUID()),
  open: async ({ redis, prefix }, use) => {
    const opened = []
    await use((options = {}) => {
      opened.push(createCoordinator({ redis: redis.url, prefix, ...options }))
      return opened.at(-1)
    })
    await Promise.all(opened.map((locks) => locks.close({ timeoutMs: 0 })))
  },
  /** Runs code that sees `locks` in a process of its own, on the built package. `child.exited` gives its exit code. */
  spawn: async ({ redis, prefix }, use) => {
    const children = []
    await use((source, options = {}) => {
      const code = `import { createCoordinator } from 'fencepost'
        const locks = createCoordinator(${JSON.stringify({ redis: redis.url, prefix, ...options })})
        ${source}`
      const child = start(process.execPath, ['--input-type=module', '--eval', code], { cwd: PACKAGE })
      children.push(child)
      return Object.assign(child, { exited: once(child, 'close').then(([code]) => code) })
    })
    await Promise.all(children.map((child) => stop(child)))
  },
})

export async function scriptCalls(redis) {
  return Number(/cmdstat_evalsha:calls=(\d+)/.exec(await redis.call('info', 'commandstats'))?.[1] ?? 0)
}

/** The fields of the partition that belong to locks. */
export async function lockFields(redis, prefix) {
  return (await redis.call('hkeys', `${prefix}:locks`)).filter((field) => /^[re]:/.test(field))
}
