import { once } from 'node:events'
import { cpSync, mkdirSync, readdirSync, readFileSync, symlinkSync } from 'node:fs'
import { request } from 'node:http'
import { join } from 'node:path'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { freePort, scratchFolder, until } from '../support/processes.ts'
import { fence, proxyForTest, ROUTE, send, spawnProxy, startApi, startProxy } from './support.ts'

let api, proxy, closedPort

beforeAll(async () => {
  api = await startApi()
  proxy = await startProxy(api, ['--admin-port', 0, '--max-body-bytes', 100, '--log-level', 'debug'])
  closedPort = await freePort()
})
afterAll(() => Promise.all([proxy.kill(), api.stop()]))

async function failure(args, options = {}) {
  const child = spawnProxy(['--upstream', api.url, '--port', 0, ...args], options)
  const [exitCode] = await once(child, 'close')
  expect(child.output).toMatch(/^fencepost: .+\n$/)
  expect(child.output).not.toContain('hunter2')
  return `${exitCode} ${child.output}`
}

test.concurrent.each([
  [[], 'at least one route'],
  [['--route', '/stock/:sku'], 'must read <path>=<resource>'],
  [['--route', 'stock/:sku=stock:{sku}'], 'must begin with /'],
  [['--route', '/stock/:sku=stock:{id}'], 'no parameter for {id}'],
  [['--route', '/stock/:sku=stock:{sku'], 'brace is not paired'],
  [['--route', '/stock/:sku=stock::sku'], 'write {sku}'],
  [['--route', '/stock/{sku}=stock:{sku}'], 'as :name'],
  [['--route', '/stock/<sku>=stock:<sku>'], 'not in angle brackets'],
  [['--route', '/stock/<int:sku>=stock:{sku}'], 'not in angle brackets'],
  [['--route', `/stock/:sku=stock:\${sku}`], 'with no $'],
  [[...ROUTE, '--store', 'redis'], 'would be a folder'],
  [[...ROUTE, '--host', ''], 'Give an address'],
  [[...ROUTE, '--open', '/hooks/*'], 'Missing parameter name'],
  [[...ROUTE, '--upstream', 'http://me:hunter2@127.0.0.1:1'], 'no login'],
  [[...ROUTE, '--store', 'postgres:/me:hunter2@127.0.0.1'], 'must be a folder'],
  [[...ROUTE, '--store', 'redis://me:1/hunter2@127.0.0.1'], 'percent-encoded'],
  [[...ROUTE, '--secret', 'hunter2'], 'at least 16 characters'],
])('a mistake is one line, and leaves nothing behind: %j', async (args, message) => {
  const cwd = scratchFolder()
  const said = await failure(args, { cwd })
  expect(said).toContain(message)
  expect(said).toMatch(/^64 /)
  expect(readdirSync(cwd)).toEqual([])
})

test.concurrent.each(['--port', '--admin-port'])('a port in use names %s', async (flag) => {
  expect(await failure([...ROUTE, flag, new URL(proxy.url).port])).toMatch(
    new RegExp(`^69 .*in use.* ${flag}\n`),
  )
})

test.concurrent.each(['postgres', 'redis'])(
  'a %s store that is down is named, without its password',
  async (scheme) => {
    const store = `${scheme}://me:hunter2@127.0.0.1:${closedPort}`
    expect(await failure([...ROUTE, '--store', store])).toMatch(/^69 .*Cannot use the store.*ECONNREFUSED/)
  },
)

test('a second proxy on the same folder is refused, even while the first is frozen', async () => {
  proxy.child.kill('SIGSTOP')
  const said = await failure(ROUTE, { cwd: proxy.cwd }).finally(() => proxy.child.kill('SIGCONT'))
  expect(said).toMatch(/^69 .*another proxy is using it/)
})

test('with only the runtime dependencies it runs, and names the driver that PostgreSQL needs', async () => {
  const root = join(import.meta.dirname, '../..')
  const install = scratchFolder()
  for (const name of ['dist', 'package.json'])
    cpSync(join(root, name), join(install, name), { recursive: true })
  mkdirSync(join(install, 'node_modules'))
  for (const name in JSON.parse(readFileSync(join(root, 'package.json'), 'utf8')).dependencies) {
    symlinkSync(join(root, 'node_modules', name), join(install, 'node_modules', name))
  }
  const main = join(install, 'dist/cli/main.js')
  const store = `postgres://127.0.0.1:${closedPort}`
  expect(await failure([...ROUTE, '--store', store], { main })).toContain('npm install pg')

  const child = spawnProxy(['--upstream', api.url, '--port', 0, ...ROUTE], { main })
  const { url } = await until('the proxy', () => JSON.parse(child.output))
  const response = await send(url, '/stock/plain', { headers: fence('plain') }).finally(() => child.kill())
  expect(url).toMatch(/^http:\/\/127\.0\.0\.1:/)
  expect(response.status).toBe(200)
})

test('it takes its settings from the environment', async () => {
  const configured = await proxyForTest(api, [], {
    FENCEPOST_PROXY_OPEN: '/login\r\n/logout /hooks/*rest\n',
    FENCEPOST_PROXY_REQUIRE: 'writes',
  })
  for (const path of ['/login', '/logout', '/hooks/a']) {
    expect((await configured.send(path, { method: 'POST' })).status).toBe(200)
  }
  expect((await configured.get('a')).status).toBe(200)
})

test('a body over the limit is refused, however it is framed, and raises no mark', async () => {
  const [old, next] = [fence('big'), fence('big')]
  for (const headers of [next, { ...next, 'Transfer-Encoding': 'chunked' }]) {
    expect(await proxy.put('big', 'x'.repeat(99), headers)).toMatchObject({
      status: 413,
      code: 'BODY_TOO_LARGE',
    })
  }
  expect((await proxy.put('big', 'x'.repeat(98), old)).status).toBe(200)
})

test('all waiting bodies together are limited, and a hang-up gives its share back', async () => {
  const roomy = await proxyForTest(api, ['--max-body-bytes', 2 ** 28])
  const headers = { ...fence('huge'), 'Content-Length': 2 ** 28 }
  const stalled = request(`${roomy.url}/stock/huge`, { method: 'PUT', headers }).on('error', () => {})
  stalled.write(Buffer.alloc(2 ** 28 - 1))
  await until('a refusal', async () => (await roomy.put('small', 12)).code === 'PROXY_BUSY')
  stalled.destroy()
  await expect.poll(async () => (await roomy.put('small', 12, fence('small'))).status).toBe(200)
})

test('the admin port serves health and metrics', async () => {
  await proxy.put('metered', 1)
  await proxy.put('metered', 1, { ...fence('metered'), 'X-Fault': 'drop' })
  expect(await send(proxy.adminUrl, '/health')).toMatchObject({ status: 200, body: 'ok\n' })
  const { body } = await send(proxy.adminUrl, '/metrics')
  expect(body).toContain('fencepost_guard_decisions_total{outcome="fence_required"} 1\n')
  expect(body).toContain('fencepost_proxy_requests_total{outcome="outcome_unknown"} 1\n')
  expect(body).toContain('fencepost_proxy_kept_turns_total 1\n')
  expect(body).not.toContain('metered')
})

test('logs are JSON lines, without queries, logins or headers', async () => {
  const headers = { Authorization: 'hunter2' }
  await proxy.send('http://me:hunter2@127.0.0.1/stock/1')
  await proxy.send('/catalog?password=hunter2', { headers })
  await proxy.send('/stock/logged?password=hunter2', { headers })
  const refusal = { level: 'info', method: 'GET', path: '/stock/logged', status: 428, code: 'FENCE_REQUIRED' }
  await expect.poll(proxy.logs).toContainEqual(expect.objectContaining(refusal))
  expect(proxy.child.output).not.toContain('hunter2')
})
