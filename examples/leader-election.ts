// Leader election. Start several of these: one leads, and the others wait in line to take over.
//
//   REDIS_URL=redis://127.0.0.1:6379 npx tsx examples/leader-election.ts
import { setTimeout as sleep } from 'node:timers/promises'
import { createCoordinator, type Lease } from 'fencepost'

const TICK_MS = 250
const RETRY_MS = 1000

const locks = createCoordinator({ redis: process.env.REDIS_URL ?? 'redis://127.0.0.1:6379' })
const shutdown = new AbortController()
for (const name of ['SIGINT', 'SIGTERM']) process.once(name, () => shutdown.abort())

/** One term of office. Write with `lease.fetch`, so that a guard refuses a leader who has been replaced. */
async function lead(lease: Lease): Promise<void> {
  console.log(`elected with token ${lease.token}`)
  while (lease.remainingMs > 0 && !shutdown.signal.aborted) {
    await sleep(TICK_MS) // The leader's work goes here.
  }
}

while (!shutdown.signal.aborted) {
  console.log('standing for election')
  try {
    await locks.withLock('leader:scheduler', lead, {
      waitMs: Infinity,
      maxHoldMs: Infinity,
      ephemeral: true, // A leader who goes silent is replaced within three seconds.
      signal: shutdown.signal,
    })
  } catch (error) {
    if (shutdown.signal.aborted) break
    // The lease was lost, Redis is down or the work failed. None of these is a reason to leave for good.
    console.log(`not leading: ${(error as Error).message}`)
    await sleep(RETRY_MS)
  }
}
await locks.close()
