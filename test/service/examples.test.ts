import { execFile } from 'node:child_process'
import { once } from 'node:events'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import express from 'express'
import { expect, onTestFinished, test } from 'vitest'
import { createGuard, memoryStore } from '../../guard/index.ts'
import { formatFences } from '../../protocol/fence.ts'
import { program } from '../support/programs.ts'
import { API_KEY, serve } from './support.ts'

const secret = 'a secret of some length'

/** A lock service with a key, and a guarded stock of 5. */
async function setUp() {
  const guard = createGuard({ store: memoryStore(), secret })
  const stock = { count: 5 }
  const server = express()
    .use(
      guard.middleware(() => 'stock:42'),
      express.json(),
    )
    .get('/', (_, response) => response.json(stock))
    .put('/', (request, response) => response.json(Object.assign(stock, request.body)))
    .listen(0, '127.0.0.1')
  await once(server, 'listening')
  onTestFinished(() => server.close())
  const { url, locks } = await serve('embedded', { secret, apiKey: API_KEY })
  const run = (file, ...args) =>
    promisify(execFile)(file, [...args, url, `http://127.0.0.1:${server.address().port}/`], {
      cwd: fileURLToPath(new URL('../../examples/service', import.meta.url)),
      env: { PATH: process.env.PATH, FENCEPOST_API_KEY: API_KEY },
    })
  return { guard, stock, locks, run, python: (...args) => run(program('python3'), '-B', ...args) }
}

test('the curl example writes through the guard and releases', async () => {
  const { stock, locks, run } = await setUp()
  await run('sh', 'lock.sh')
  expect(stock.count).toBe(10)
  expect(await locks.inspect('stock:42')).toBeNull()
})

test('four copies of the Python example sell four items', async () => {
  const { stock, locks, python } = await setUp()
  await Promise.all([1, 2, 3, 4].map(() => python('lock.py')))
  expect(stock.count).toBe(1)
  expect(await locks.inspect('stock:42')).toBeNull()
})

test("Python's lease outlasts its TTL by renewing", async () => {
  const script = `
import sys, time, lock
with lock.Lease(sys.argv[1], "stock:42", ttl=2) as lease:
    time.sleep(2.2)
    print(lease.request("GET", sys.argv[2])["count"], lease._call("renew", lease.identity)["validForMs"] > 0)`
  expect((await (await setUp()).python('-c', script)).stdout).toBe('5 True\n')
})

test("Python reports a guard's mark, so only one run is refused", async () => {
  const { guard, stock, python } = await setUp()
  const ahead = {
    resource: 'stock:42',
    token: (Date.now() + 3_600_000) * 1000,
    leaseId: 'x',
    mode: 'exclusive',
  }
  await guard.run('stock:42', { 'fencing-token': formatFences([ahead], secret) }, () => {})
  await expect(python('lock.py')).rejects.toThrow('LeaseLost')
  await python('lock.py')
  expect(stock.count).toBe(4)
})

test("Python's error says why the guard refused", async () => {
  const script = `
import sys, lock
with lock.Lease(sys.argv[1], "item:42") as lease:
    lease.request("GET", sys.argv[2])`
  await expect((await setUp()).python('-c', script)).rejects.toThrow('WRONG_RESOURCE')
})
