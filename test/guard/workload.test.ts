import { test } from 'vitest'
import { expectNoLostUpdate } from './workload/run.ts'

test.concurrent.for(['postgres', 'redis', 'sqlite'])(
  'two guards on %s lose no acknowledged update',
  (kind, context) => expectNoLostUpdate(kind, { holderCount: 2, rounds: 1, updates: 5 }, context),
)
