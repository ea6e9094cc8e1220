// The one coordinator suite. It runs on the embedded engine, one primary, Sentinel and Cluster.
import { randomUUID } from 'node:crypto'
import { afterAll, test as base, beforeAll, describe } from 'vitest'
import { createCoordinator } from '../../../coordinator/index.ts'
import { closing } from './closing.ts'
import { deadlocks } from './deadlocks.ts'
import { handoff } from './handoff.ts'
import { kinds } from './kinds.ts'
import { leases } from './leases.ts'
import { nesting } from './nesting.ts'
import { operating } from './operating.ts'
import { waiting } from './waiting.ts'

/** `start` gives `{ url, stop }`. Each test gets `open(options)`, for coordinators under a prefix of its own. */
export function coordinatorSuite(start) {
  let server
  beforeAll(async () => {
    server = await start()
  })
  afterAll(() => server.stop())

  const test = base.extend({
    open: async ({ task: _ }, use) => {
      const prefix = randomUUID()
      const opened = []
      await use((options = {}) => {
        opened.push(createCoordinator({ redis: server.url, prefix, ...options }))
        return opened.at(-1)
      })
      await Promise.all(opened.map((locks) => locks.close({ timeoutMs: 0 })))
    },
  })
  const parts = { leases, waiting, kinds, nesting, handoff, deadlocks, operating, closing }
  for (const [name, part] of Object.entries(parts)) describe(name, () => part(test))
}
