import pg from 'pg'
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { createGuard, memoryStore, postgresStore } from '../../../guard/index.ts'
import { proxyForTest, startApi } from '../../proxy/support.ts'
import { startPostgres } from '../../support/postgres.ts'
import { startRelay } from '../../support/relay.ts'
import { ISSUERS } from './issuers.ts'

let api, postgres

beforeAll(async () => {
  ;[api, postgres] = await Promise.all([startApi(), startPostgres()])
  await postgres.query('CREATE TABLE sets (name text PRIMARY KEY, members json)')
})
afterAll(() => Promise.all([api.stop(), postgres.stop()]))

const fenced = (token) => ({ 'Fencing-Token': token })

/** Places to keep a set. Each reads and writes under a token, and rejects with the refusal's code. */
const RESOURCES = {
  async 'a memory store'() {
    const guard = createGuard({ store: memoryStore(), issuer: 'external' })
    const sets = new Map()
    return {
      read: (name, token) => guard.run(name, fenced(token), () => sets.get(name) ?? []),
      write: (name, token, members) => guard.run(name, fenced(token), () => sets.set(name, members)),
    }
  },

  async PostgreSQL() {
    const pool = new pg.Pool({ connectionString: postgres.url })
    onTestFinished(() => pool.end())
    const guard = createGuard({ store: postgresStore(pool), issuer: 'external' })
    const query = (name, token, sql, ...values) =>
      guard.run(name, fenced(token), ({ tx }) => tx.query(sql, [name, ...values]))
    const upsert = 'INSERT INTO sets VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET members = $2'
    return {
      read: async (name, token) =>
        (await query(name, token, 'SELECT members FROM sets WHERE name = $1')).rows[0]?.members ?? [],
      write: (name, token, members) => query(name, token, upsert, JSON.stringify(members)),
    }
  },

  async 'the proxy'() {
    const proxy = await proxyForTest(api, ['--issuer', 'external'])
    const valueIn = (response) => (response.code ? Promise.reject(response) : JSON.parse(response.body).value)
    return {
      read: async (name, token) => (await valueIn(await proxy.get(name, fenced(token)))) ?? [],
      write: async (name, token, members) => valueIn(await proxy.put(name, members, fenced(token))),
    }
  },
}

let names = 0

describe.each(Object.keys(ISSUERS))('tokens from %s', (issuer) => {
  const { start, connect } = ISSUERS[issuer]
  let server

  beforeAll(async () => {
    server = await start()
  })
  afterAll(() => server.stop())

  /** `lose()` cuts the session off from the issuer, as a pause or a partition would, so that it expires. */
  async function openSession() {
    const relay = await startRelay(server.port)
    const session = await connect(relay.port)
    const lose = () => {
      relay.silent = true
    }
    onTestFinished(async () => {
      session.close()
      await relay.stop()
    })
    return { ...session, lose }
  }

  describe.each(Object.keys(RESOURCES))('on %s', (kind) => {
    test("a holder whose session expired is refused after its successor's first request", async () => {
      const [resource, name] = [await RESOURCES[kind](), `set${names++}`]
      const first = await openSession()
      const old = await first.lock(name)
      if (issuer === 'ZooKeeper') expect(old.token).toBe('0000000000')
      await resource.write(name, old.token, ['old'])
      first.lose()

      const next = await (await openSession()).lock(name)
      // The guard has not heard of the successor, which will see this write.
      await resource.write(name, old.token, ['old', 'late'])
      expect(await resource.read(name, next.token)).toEqual(['old', 'late'])
      await expect(resource.write(name, old.token, [])).rejects.toMatchObject({ code: 'STALE_TOKEN' })
      await expect(resource.read(name, old.token)).rejects.toMatchObject({ code: 'STALE_TOKEN' })
      expect(await resource.read(name, next.token)).toEqual(['old', 'late'])
    })

    test('a set loses nothing while sessions expire between a read and its write', async () => {
      const [resource, name] = [await RESOURCES[kind](), `set${names++}`]
      const [acknowledged, refused, lateWrites] = [[], [], []]
      const add = (token, members, member) =>
        resource.write(name, token, [...members, member]).then(
          () => acknowledged.push(member),
          (error) => refused.push(error.code),
        )

      async function work(worker) {
        let session = await openSession()
        for (let round = 0; round < 12; round++) {
          const { token, release } = await session.lock(name)
          const members = await resource.read(name, token)
          const write = () => add(token, members, `${worker}.${round}`)
          if (worker < 2 && round === 4) {
            lateWrites.push(write)
            session.lose()
            session = await openSession()
          } else {
            // The worst moment for a late write is now, between a successor's read and its write.
            for (const late of lateWrites.splice(0)) await late()
            await write()
            await release()
          }
        }
      }
      await Promise.all([0, 1, 2, 3].map(work))

      const { token } = await (await openSession()).lock(name)
      expect(await resource.read(name, token)).toEqual(acknowledged)
      expect(acknowledged).toHaveLength(46)
      expect(refused).toEqual(['STALE_TOKEN', 'STALE_TOKEN'])
    })
  })

  test('still rise after the issuer is killed and restarted', async () => {
    const [resource, name] = [await RESOURCES['a memory store'](), `set${names++}`]
    const first = await openSession()
    const old = await first.lock(name)
    await resource.write(name, old.token, ['old'])
    first.lose()
    await server.restart()

    const next = await (await openSession()).lock(name)
    expect(await resource.read(name, next.token)).toEqual(['old'])
    await expect(resource.write(name, old.token, [])).rejects.toMatchObject({ code: 'STALE_TOKEN' })
  })
})
