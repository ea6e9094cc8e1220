import { expect, onTestFinished, test, vi } from 'vitest'
import { portOption } from '../../cli/server.ts'
import { createCoordinator } from '../../coordinator/index.ts'
import { ADMIN_KEY, API_KEY, bearer, call } from '../service/support.ts'
import { startRedis } from '../support/redis.ts'
import { launch } from './support.ts'

test('on SIGTERM, serve sends its waiters away, leaves leases alone, and has logged no secret', async () => {
  const redis = await startRedis(['--requirepass', 'hunter2'])
  const env = {
    REDIS_URL: `redis://:hunter2@127.0.0.1:${redis.port}`,
    FENCEPOST_SECRET: 'a secret of some length',
    FENCEPOST_API_KEY: API_KEY,
    FENCEPOST_ADMIN_KEY: ADMIN_KEY,
  }
  const locks = createCoordinator({ redis: env.REDIS_URL })
  onTestFinished(() => locks.close().then(redis.stop))
  const service = launch(['serve', '--port', '0', '--log-level', 'debug'], env)
  const [, url] = await service.printed(/"url":"(http:\/\/127\.0\.0\.1:\d+)"/)
  const post = (route, body, key = API_KEY) => call(url, `/v1/${route}`, { body, headers: bearer(key) })

  const first = (await post('acquire', { resources: 'a' })).body
  const revocation = { resource: 'a', token: first.token, reason: 'hung' }
  expect((await post('revoke', revocation)).status).toBe(403)
  expect((await post('revoke', revocation, ADMIN_KEY)).body.revoked).toBe(true)
  const { id, token, fence } = (await post('acquire', { resources: 'a' })).body
  expect(fence).toContain(';sig=')
  const wait = post('acquire', { resources: 'a', waitMs: 300_000 })
  await expect.poll(async () => (await locks.inspect('a')).waiterCount).toBe(1)

  service.child.kill('SIGTERM')
  expect((await wait).body).toMatchObject({ status: 503, code: 'CLOSED' })
  const { code, stdout, stderr } = await service.ended
  expect([code, stderr]).toEqual([0, ''])
  expect(await locks.inspect('a')).toMatchObject({ holders: [{ token }], waiterCount: 0 })
  const messages = stdout
    .trimEnd()
    .split('\n')
    .map((line) => JSON.parse(line).msg)
  expect(messages).toEqual(expect.arrayContaining(['listening', 'refused', 'revoked', 'closed']))
  expect(stdout).toContain('"level":"info"')
  for (const secret of ['hunter2', id, ...Object.values(env)]) expect(stdout).not.toContain(secret)
})

test('the address that Kubernetes puts in FENCEPOST_PORT leaves the default port', () => {
  const address = 'tcp://127.0.0.1:80'
  vi.stubEnv('FENCEPOST_PORT', address)
  onTestFinished(() => vi.unstubAllEnvs())
  expect(portOption('FENCEPOST_PORT', 7410).parseArg(address)).toBe(7410)
})
