import { test } from 'vitest'
import { expectNoLostUpdate } from './workload/run.ts'

test.each(['postgres', 'redis', 'sqlite'])('two guards on %s lose no acknowledged update', (kind) =>
  expectNoLostUpdate(kind, 1),
)
