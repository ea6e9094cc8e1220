import { once } from 'node:events'
import { describe, onTestFinished, test } from 'vitest'
import { createGuard } from '../../guard/index.ts'
import { formatFences, signerOf } from '../../protocol/fence.ts'
import { storeConformance } from '../../testing/store-conformance.ts'

/** Ahead of the floor of any memory store that these tests create. */
export const BASE = (Date.now() + 3_600_000) * 1000

export function fence(resources, step, { secret, ...fields } = {}) {
  const common = { token: BASE + step, leaseId: `lease${step}`, mode: 'exclusive', ...fields }
  return {
    'Fencing-Token': formatFences(
      [resources].flat().map((resource) => ({ resource, ...common })),
      secret && signerOf(secret),
    ),
  }
}

export const guardOn = (store, options = {}) =>
  createGuard({ store, onError() {}, onRefusal() {}, ...options })

/** 'ok', or the code of the error. */
export const outcome = (promise) =>
  promise.then(
    () => 'ok',
    (error) => error.code ?? error.message,
  )

export function latch() {
  let open
  return Object.assign(
    new Promise((resolve) => {
      open = resolve
    }),
    { open },
  )
}

export async function listen(app) {
  const server = app.listen(0, '127.0.0.1')
  await once(server, 'listening')
  onTestFinished(() => server.close().closeAllConnections())
  return `http://127.0.0.1:${server.address().port}`
}

export function conforms(title, subject) {
  describe(title, () => {
    for (const { name, run } of storeConformance(subject)) test(name, run)
  })
}

export const DATA_TABLE = 'CREATE TABLE data (k varchar(80) PRIMARY KEY, v integer)'

/** `query(tx, sql)` gives rows. */
export const sqlData = (query) => ({
  rollsBack: true,
  read: async (tx, key) => (await query(tx, `SELECT v FROM data WHERE k = '${key}'`))[0]?.v,
  async write(tx, key, value) {
    await query(tx, `DELETE FROM data WHERE k = '${key}'`)
    await query(tx, `INSERT INTO data VALUES ('${key}', ${value})`)
  },
})
