import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { createServer } from 'node:https'
import { join } from 'node:path'
import { Redis } from 'ioredis'
import { expect, onTestFinished, test } from 'vitest'
import { fence, proxyForTest, startApi } from '../../proxy/support.ts'
import { scratchFolder } from '../../support/processes.ts'
import { program } from '../../support/programs.ts'
import { startRedis } from '../../support/redis.ts'

test('an https upstream works once trusted, and until then no write keeps its turn', async () => {
  const [key, cert] = ['key', 'cert'].map((name) => join(scratchFolder(), name))
  const subject = ['-subj', '/CN=api', '-addext', 'subjectAltName=IP:127.0.0.1']
  const flags = ['req', '-x509', '-newkey', 'ed25519', '-nodes', '-keyout', key, '-out', cert, ...subject]
  execFileSync(program('openssl'), flags, { stdio: 'pipe' })
  const server = createServer({ key: readFileSync(key), cert: readFileSync(cert) }, (req, res) =>
    req.pipe(res),
  )
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => void server.close())
  const api = { url: `https://127.0.0.1:${server.address().port}` }

  const wary = await proxyForTest(api)
  for (const value of [1, 2])
    expect((await wary.put('a', value, fence('a'))).code).toBe('UPSTREAM_UNAVAILABLE')
  const trusting = await proxyForTest(api, [], { NODE_EXTRA_CA_CERTS: cert })
  expect(await trusting.put('a', 3, fence('a'))).toMatchObject({ status: 200, body: '3' })
})

test("a store's password is never shown, be it right, wrong, or changed while the proxy runs", async () => {
  const [api, redis] = await Promise.all([startApi(), startRedis(['--requirepass', 'hunter2'])])
  onTestFinished(() => Promise.all([api.stop(), redis.stop()]))
  const withPassword = (password) => ({ FENCEPOST_PROXY_STORE: redis.url.replace('//', `//:${password}@`) })
  const refusal = await proxyForTest(api, [], withPassword('hunter22')).catch((error) => error.message)
  expect(refusal).toMatch(/^fencepost: .*WRONGPASS.*\n$/)

  const proxy = await proxyForTest(api, ['--wait', '200ms'], withPassword('hunter2'))
  expect((await proxy.put('a', 1, fence('a'))).status).toBe(200)
  const admin = new Redis(withPassword('hunter2').FENCEPOST_PROXY_STORE)
  await admin.config('SET', 'requirepass', 'other')
  await admin.client('KILL', 'TYPE', 'normal')
  admin.disconnect()
  expect((await proxy.put('a', 2, fence('a'))).code).toBe('STORE_UNAVAILABLE')
  await expect.poll(proxy.logs).toContainEqual(expect.objectContaining({ level: 'error' }))
  expect(refusal + proxy.child.output).not.toContain('hunter2')
})
