import { execFile } from 'node:child_process'
import { once } from 'node:events'
import { hostname } from 'node:os'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import express from 'express'
import { expect, onTestFinished, test } from 'vitest'
import { createGuard, memoryStore } from '../../guard/index.ts'
import { formatFences, signerOf } from '../../protocol/fence.ts'
import { refusalReply } from '../../protocol/problem.ts'
import { StaleTokenError } from '../../protocol/refusals.ts'
import { serveForTest } from '../proxy/support.ts'
import { freePort, start, stop, until } from '../support/processes.ts'
import { program } from '../support/programs.ts'
import { startRedis } from '../support/redis.ts'
import { API_KEY, serve } from './support.ts'

const EXAMPLES = fileURLToPath(new URL('../../examples/service', import.meta.url))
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
      cwd: EXAMPLES,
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
    print(lease.request("GET", sys.argv[2])["count"])`
  expect((await (await setUp()).python('-c', script)).stdout).toBe('5\n')
})

test("Python reports a guard's mark, so only one run is refused", async () => {
  const { guard, stock, python } = await setUp()
  const ahead = {
    resource: 'stock:42',
    token: (Date.now() + 3_600_000) * 1000,
    leaseId: 'x',
    mode: 'exclusive',
  }
  await guard.run('stock:42', { 'fencing-token': formatFences([ahead], signerOf(secret)) }, () => {})
  await expect(python('lock.py')).rejects.toThrow('LeaseLost')
  await python('lock.py')
  expect(stock.count).toBe(4)
})

test("the service takes a refusal's mark as the problem document gives it", async () => {
  const { post, hold } = await serve('embedded')
  const token = (Date.now() + 3_600_000) * 1000
  const { mark } = JSON.parse(refusalReply(new StaleTokenError('stale', token)).body)
  expect((await post('mark', { resource: 'a', mark })).status).toBe(200)
  expect((await hold('a')).token).toBeGreaterThan(token)
})

test("Python's error says why the guard refused", async () => {
  const script = `
import sys, lock
with lock.Lease(sys.argv[1], "item:42") as lease:
    lease.request("GET", sys.argv[2])`
  await expect((await setUp()).python('-c', script)).rejects.toThrow('WRONG_RESOURCE')
})

/** Runs a script that has `lock`, `sys` and `time`. Each `input()` in it waits for `proceed()`. */
function converse(script, ...args) {
  const code = `import lock, sys, time\n${script}`
  const child = start(program('python3'), ['-uBc', code, ...args], {
    cwd: EXAMPLES,
    env: { PATH: process.env.PATH, FENCEPOST_API_KEY: API_KEY },
    stdio: 'pipe',
  })
  onTestFinished(() => stop(child))
  return {
    said: (text) => until(text, () => child.output.includes(text)),
    proceed: () => child.stdin.write('\n'),
    ended: once(child, 'close').then(([code]) => `${code} ${child.output}`),
  }
}

test.each([1, 2])(
  'Python holds, waits and releases through a rolling restart of %i replicas',
  async (count) => {
    const redis = await startRedis()
    onTestFinished(() => redis.stop())
    const replicas = []
    while (replicas.length < count)
      replicas.push(await serve(redis.url, { prefix: 'p', port: await freePort() }))
    const { locks } = await serve(redis.url, { prefix: 'p' })
    const holding = (owner) => `
with lock.Lease(sys.argv[1:], "stock:42", ttl=3, wait=30, owner="${owner}") as lease:
    print("held")
    input()
    lease.check()`
    const urls = replicas.map(({ url }) => url)
    const first = converse(holding('first'), ...urls)
    await first.said('held')
    const second = converse(holding('second'), ...urls)
    const state = { holders: [{ owner: 'first' }], waiters: [{ owner: 'second' }] }
    await expect.poll(() => locks.inspect('stock:42')).toMatchObject(state)

    // Each is down for longer than the time between two renewals.
    for (const { url, close } of replicas) {
      await close()
      await sleep(1100)
      await serve(redis.url, { prefix: 'p', port: Number(new URL(url).port) })
    }
    await sleep(2000)
    await expect.poll(() => locks.inspect('stock:42')).toMatchObject(state)
    first.proceed()
    await second.said('held')
    second.proceed()
    expect(await Promise.all([first.ended, second.ended])).toEqual(['0 held\n', '0 held\n'])
    expect(await locks.inspect('stock:42')).toBeNull()
  },
)

test.each([
  ['on leaving the block', 30, 'input()'],
  ['in the middle of long work', 1, 'while True: lease.check(); time.sleep(0.01)'],
])('Python raises after a revocation, %s', async (_, ttl, work) => {
  const { url, locks } = await serve('embedded')
  const python = converse(
    `with lock.Lease(sys.argv[1], "job", ttl=${ttl}) as lease:\n  print("held")\n  ${work}`,
    url,
  )
  await python.said('held')
  const [{ token, owner }] = (await locks.inspect('job')).holders
  expect(owner).toContain(`${hostname()}:`)
  await locks.revoke('job', { token, reason: 'it hangs' })
  python.proceed()
  expect(await python.ended).toMatch(/^1 .*LeaseLost: .*revoked/s)
})

test('Python raises when the lock stays busy, and when the service stays away for a whole TTL', async () => {
  const { url, locks, close } = await serve('embedded')
  await locks.acquire('busy')
  const busy = converse('with lock.Lease(sys.argv[1], "busy", wait=0.1): pass', url)
  expect(await busy.ended).toMatch(/^1 .*lock.LockTimeout/s)

  const script = `
lock.ANSWER_SECONDS = 0.5
with lock.Lease(sys.argv[1], "job", ttl=1):
    print("held")
    input()
    time.sleep(1)`
  const python = converse(script, url)
  await python.said('held')
  await close()
  python.proceed()
  expect(await python.ended).toMatch(/^1 .*lock.LeaseLost/s)
})

test('Python gives its lease up only if a failed write may still land', async () => {
  const answers = {
    own: [500, { 'Fencing-Admitted': '1' }],
    busy: [503, { 'Fencing-Error': 'TURN_TIMEOUT' }],
    moved: [303, { Location: '/gateway' }],
    gateway: [503],
    unknown: [503, { 'Fencing-Error': 'OUTCOME_UNKNOWN' }],
  }
  const api = await serveForTest(({ url, socket }, res) =>
    url === '/drop' ? socket.destroy() : res.writeHead(...answers[url.slice(1)]).end(),
  )
  const script = `
for request in sys.argv[2:]:
    try:
        with lock.Lease(sys.argv[1], "job") as lease:
            try:
                lease.request(*request.split())
            except Exception as error:
                print(getattr(error, "code", "-"), end=" ")
        print("kept")
    except lock.LeaseLost:
        print("lost")`
  const requests = [
    ...[...Object.keys(answers), 'drop'].map((path) => `PUT ${api.url}/${path}`),
    `GET ${api.url}/drop`,
    `PUT http://127.0.0.1:${await freePort()}`,
  ]
  expect(await converse(script, (await serve('embedded')).url, ...requests).ended).toBe(
    '0 500 kept\n503 kept\n303 kept\n- lost\n- lost\n- lost\n- kept\n- kept\n',
  )
})
