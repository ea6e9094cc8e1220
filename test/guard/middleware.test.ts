import { once } from 'node:events'
import { Readable } from 'node:stream'
import { setTimeout as sleep } from 'node:timers/promises'
import express5 from 'express'
import express4 from 'express4'
import { describe, expect, test } from 'vitest'
import { memoryStore } from '../../guard/index.ts'
import { BASE, fence, guardOn, latch, listen } from './helpers.ts'

const ENDINGS = {
  json: [(res) => res.json({}), 200],
  end: [(res) => res.writeHead(404).end(), 404],
  stream: [(res) => Readable.from(['a', 'b', 'c']).pipe(res), 200],
  sendFile: [(res) => res.sendFile(import.meta.filename, { dotfiles: 'allow' }), 200],
  throw: [(res) => res.req.next(new Error('broken')), 500],
}

describe.each([
  ['Express 4', express4],
  ['Express 5', express5],
])('%s', (_, express) => {
  /** The store confirms by `confirm`, and `ends` lists what each turn was told to keep. */
  async function serve(handler, { confirm = () => sleep(5), ...options } = {}) {
    const memory = memoryStore()
    const ends = []
    const end = (keep) => {
      ends.push(keep)
      return confirm()
    }
    const guard = guardOn({ begin: (claim) => ({ ...memory.begin(claim), end }) }, options)
    const url = await listen(
      express().use(
        '/:sku',
        guard.middleware(async (req) => req.params.sku),
        handler,
      ),
    )
    const put = (step, init) => fetch(`${url}/r`, { method: 'PUT', headers: fence('r', step), ...init })
    return { url, put, ends }
  }

  test('answers refusals as problems, and lets OPTIONS by', async () => {
    const { url, put } = await serve((_, res) => res.json(res.locals.fence?.token))
    const admitted = await put(2)
    expect([await admitted.json(), admitted.headers.get('cache-control')]).toEqual([BASE + 2, 'no-store'])
    const stale = await put(1)
    expect(Object.fromEntries(stale.headers)).toMatchObject({
      'content-type': 'application/problem+json',
      'fencing-error': 'STALE_TOKEN',
      'fencing-mark': String(BASE + 2),
    })
    expect(await stale.json()).toMatchObject({ status: 409, detail: expect.stringContaining('stale') })
    expect((await fetch(`${url}/r`)).status).toBe(428)
    expect((await fetch(`${url}/${'x'.repeat(600)}`)).status).toBe(400)
    expect((await fetch(`${url}/r`, { method: 'OPTIONS' })).status).toBe(200)
  })

  test.each(Object.entries(ENDINGS))('%s ends the turn once', async (_, [respond, status]) => {
    const { put, ends } = await serve((_, res) => respond(res))
    const response = await put(1)
    await response.text()
    expect([response.status, ends]).toEqual([status, [status < 400]])
  })

  test.each(Object.entries(ENDINGS))(
    'a hang-up keeps the turn, and %s then ends it',
    async (_, [respond, status]) => {
      const client = new AbortController()
      const order = []
      const hungUp = latch()
      const { put, ends } = await serve(async (_, res) => {
        if (client.signal.aborted) return res.json(order.push('second'))
        client.abort()
        await once(res, 'close')
        hungUp.open()
        await sleep(50)
        order.push('first')
        respond(res)
      })
      put(1, { signal: client.signal }).catch(() => {})
      await hungUp
      await put(2)
      expect([order, ends]).toEqual([
        ['first', 'second'],
        [status < 400, true],
      ])
    },
  )

  test('no byte of a response leaves unless the store confirms', async () => {
    const confirm = () => sleep(30).then(() => Promise.reject(new Error('lost')))
    const { put } = await serve((_, res) => res.cookie('paid', '1').json('paid'), { confirm })
    const { status, headers } = await put(1)
    expect([status, headers.get('fencing-error'), headers.get('set-cookie')]).toEqual([
      503,
      'OUTCOME_UNKNOWN',
      null,
    ])
  })

  test('gives up a turn at maxTurnMs, reports that, and drops the late response', async () => {
    const errors = []
    const responses = []
    const options = { maxTurnMs: 30, onError: (error) => errors.push(error.message) }
    const { put, ends } = await serve((_, res) => responses.push(res), options)
    expect((await put(1)).headers.get('fencing-error')).toBe('OUTCOME_UNKNOWN')
    responses[0].json('late')
    expect([ends, errors]).toEqual([[false], [expect.stringContaining('maxTurnMs')]])
  })
})
