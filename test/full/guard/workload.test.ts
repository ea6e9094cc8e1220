import { test } from 'vitest'
import { expectNoLostUpdate } from '../../guard/workload/run.ts'

test.each(['mysql', 'postgres', 'redis', 'sqlite'])(
  'two guards on %s lose no acknowledged update through repeated faults',
  async (kind) => console.log(`${kind}: ${await expectNoLostUpdate(kind, 3)} acknowledged, none lost`),
  240_000,
)
