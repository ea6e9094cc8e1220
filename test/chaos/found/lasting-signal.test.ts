import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { expect, onTestFinished, test, vi } from 'vitest'
import { createCoordinator } from '../../../coordinator/index.ts'

setFlagsFromString('--expose-gc')
const collectGarbage = runInNewContext('gc')

/** Node keeps a signal's listeners and dependants under symbols. */
function attachedTo(signal) {
  const collections = Object.getOwnPropertySymbols(signal).map((symbol) => signal[symbol])
  return collections.reduce((total, each) => total + (each?.get?.('abort')?.size ?? each?.size ?? 0), 0)
}

test('reads leave nothing behind on a signal that outlives them', async () => {
  vi.stubGlobal('fetch', async () => new Response())
  const locks = createCoordinator({ redis: 'embedded' })
  onTestFinished(async () => {
    vi.unstubAllGlobals()
    await locks.close()
  })

  const { signal } = new AbortController()
  await locks.withLock('stock', async (lease) => {
    for (let reads = 0; reads < 200; reads++) await lease.fetch('http://127.0.0.1/', { signal })
  })
  const left = () => {
    collectGarbage()
    return attachedTo(signal)
  }
  await expect.poll(left, { timeout: 3000 }).toBeLessThan(10)
})
