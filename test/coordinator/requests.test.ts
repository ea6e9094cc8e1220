import { once } from 'node:events'
import axios from 'axios'
import express from 'express'
import { test as base, describe, expect } from 'vitest'
import { createGuard, memoryStore } from '../../guard/index.ts'
import { createTestEngine } from '../../testing/index.ts'
import { freePort } from '../support/processes.ts'
import { failureOf, gate, pause } from './helpers.ts'

const secret = 'a secret of some length'
const put = { method: 'PUT', body: 'data' }

async function listen(app) {
  const server = app.listen(0, '127.0.0.1')
  await once(server, 'listening')
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    close: () => server.close().closeAllConnections(),
  }
}

const echo = (req, res) => res.json({ method: req.method, body: req.body, headers: req.headers })

const test = base.extend({
  engine: async ({ task: _ }, use) => {
    await using engine = createTestEngine()
    await use(engine)
  },
  api: async ({ task: _ }, use) => {
    const guard = createGuard({ store: memoryStore(), secret })
    const arrived = gate()
    const app = express().use(express.text())
    app.all(
      '/stock/:sku',
      guard.middleware((req) => req.params.sku),
      echo,
    )
    app.all('/status/:status', (req, res) => res.sendStatus(Number(req.params.status)))
    app.all('/redirect/:status', (req, res) =>
      res.redirect(Number(req.params.status), req.query.to ?? req.url),
    )
    app.all('/hang-up', (req) => req.socket.destroy())
    app.all('/slow', (_req, res) => arrived.open(res))
    const [main, other] = [await listen(app), await listen(express().use(express.text(), echo))]
    await use({ url: main.url, other: other.url, arrived, guard })
    main.close()
    other.close()
  },
  lease: async ({ engine, api: _ }, use) => use(await engine.coordinator({ secret }).acquire('r')),
})

/** A second lease on "r" that the first one's holder knows nothing of, as after a failover. */
async function supersede(api) {
  await using elsewhere = createTestEngine()
  pause(2)
  const lease = await elsewhere.coordinator({ secret }).acquire('r')
  await lease.fetch(`${api.url}/stock/r`)
  return lease.token
}

const clients = {
  fetch: ({ fetch }, url, method) => fetch(url, { method }),
  'observe with axios': (lease, url, method) =>
    lease.observe(axios({ url, method, headers: lease.headers(), proxy: false })),
}

describe.for(Object.keys(clients))('%s', (name) => {
  const send = clients[name]
  const settled = (promise) => promise.catch((error) => error)

  test('an admitted request returns its response', async ({ lease, api }) => {
    expect((await send(lease, `${api.url}/stock/r`, 'PUT')).status).toBe(200)
  })

  test('a stale refusal rejects, and loses the lease', async ({ lease, api }) => {
    const mark = await supersede(api)
    const error = await failureOf(send(lease, `${api.url}/stock/r`, 'PUT'))
    expect(error).toMatchObject({
      code: 'STALE_TOKEN',
      status: 409,
      mark,
      message: expect.stringContaining('"r"'),
    })
    expect(lease.signal.reason).toMatchObject({ reason: 'refused', cause: error })
  })

  test("another refusal rejects, and the application's own 409 is none; both keep the lease", async ({
    lease,
    api,
  }) => {
    expect((await failureOf(send(lease, `${api.url}/stock/other`, 'PUT'))).code).toBe('WRONG_RESOURCE')
    expect((await settled(send(lease, `${api.url}/status/409`, 'PUT'))).code).not.toBe('STALE_TOKEN')
    expect(await lease.release()).toBe(true)
  })

  test.for(['hang-up', 'status/504'])(
    'after %s, a write loses the lease and a read does not',
    async (path, { lease, api }) => {
      await settled(send(lease, `${api.url}/${path}`, 'GET'))
      expect(lease.signal.aborted).toBe(false)
      await settled(send(lease, `${api.url}/${path}`, 'PUT'))
      expect(lease.signal.reason.reason).toBe('unknown-write')
    },
  )

  test('a write that never left keeps the lease', async ({ lease }) => {
    await failureOf(send(lease, `http://127.0.0.1:${await freePort()}/`, 'PUT'))
    expect(await lease.release()).toBe(true)
  })
})

test('observe takes a bare response, and a guard in this process', async ({ lease, api }) => {
  const fine = { statusCode: 200, headers: {} }
  expect(lease.observe(fine)).toBe(fine)
  await supersede(api)
  const refused = await axios.put(`${api.url}/stock/r`, '', {
    headers: lease.headers(),
    validateStatus: null,
    proxy: false,
  })
  expect((await failureOf(lease.observe(api.guard.run('r', lease.headers(), () => {})))).code).toBe(
    'STALE_TOKEN',
  )
  expect(lease.signal.reason.reason).toBe('refused')
  expect(() => lease.observe(refused)).toThrow(expect.objectContaining({ code: 'STALE_TOKEN' }))
})

test('fetch sends nothing on the first line after a pause', async ({ engine, api }) => {
  const lease = await engine.coordinator({ secret }).acquire('r', { ttlMs: 300 })
  pause(350)
  expect(await failureOf(lease.fetch(`${api.url}/stock/r`, put))).toMatchObject({ reason: 'paused' })
})

test('bad arguments to fetch, or an abort before it, keep the lease', async ({ lease, api }) => {
  await failureOf(lease.fetch('not a url', put))
  await failureOf(lease.fetch(api.url, { method: 'PUT', cache: 'nonsense' }))
  await failureOf(lease.fetch(api.url, { ...put, signal: AbortSignal.abort() }))
  expect(await lease.release()).toBe(true)
})

test('a write aborted on its way loses the lease', async ({ lease, api }) => {
  const controller = new AbortController()
  api.arrived.then(() => controller.abort('timeout'))
  expect(await failureOf(lease.fetch(`${api.url}/slow`, { ...put, signal: controller.signal }))).toBe(
    'timeout',
  )
  expect(lease.signal.reason.reason).toBe('unknown-write')
})

test('a loss aborts a read', async ({ lease, api, engine }) => {
  api.arrived.then(() => engine.expire('r'))
  expect((await failureOf(lease.fetch(`${api.url}/slow`))).code).toBe('LEASE_LOST')
})

test('a loss lets a write finish', async ({ lease, api, engine }) => {
  api.arrived.then((res) => engine.expire('r').then(() => res.sendStatus(201)))
  expect([(await lease.fetch(`${api.url}/slow`, put)).status, lease.signal.aborted]).toEqual([201, true])
})

test('the fence follows a redirect within its origin, and never to another', async ({ lease, api }) => {
  const headers = { Authorization: 'Bearer x' }
  const via = async (status, to, init) =>
    (await lease.fetch(new Request(`${api.url}/redirect/${status}?to=${to}`, { ...init, headers }))).json()
  expect(await via(307, '/stock/r', put)).toMatchObject({ ...put, headers: { authorization: 'Bearer x' } })
  expect(await via(303, '/stock/r', put)).toMatchObject({ method: 'GET' })
  expect(await via(302, '/stock/r', { ...put, method: 'POST' })).toMatchObject({ method: 'GET' })
  const away = await via(308, api.other, put)
  expect([away.body, away.headers['fencing-token'], away.headers.authorization]).toEqual([
    'data',
    undefined,
    undefined,
  ])
  expect((await lease.fetch(`${api.url}/redirect/302`, { redirect: 'manual' })).status).toBe(302)
  expect((await failureOf(lease.fetch(`${api.url}/redirect/302`))).message).toMatch(/redirects/)
})
