import { test } from 'vitest'
import { expectNoLostUpdate } from '../../guard/workload/run.ts'

test.for(['mysql', 'postgres', 'redis', 'sqlite'])(
  'two guards on %s lose no acknowledged update through repeated faults',
  { timeout: 240_000 },
  async (kind, context) =>
    console.log(await expectNoLostUpdate(kind, { holderCount: 3, rounds: 3, updates: 50 }, context)),
)
