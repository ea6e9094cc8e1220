// Prisma is large and needs a generated client, so it is installed into a scratch folder.
import { execFile } from 'node:child_process'
import { writeFileSync } from 'node:fs'
import { createRequire } from 'node:module'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { postgresStore } from '../../../guard/index.ts'
import { conforms, DATA_TABLE, fence, guardOn, latch, outcome } from '../../guard/helpers.ts'
import { startPostgres } from '../../support/postgres.ts'
import { scratchFolder } from '../../support/processes.ts'

const PACKAGES = ['prisma@7', '@prisma/client@7', '@prisma/adapter-pg@7']
const SCHEMA = `
generator client {
  provider = "prisma-client-js"
}
datasource db {
  provider = "postgresql"
}
model data {
  k String @id
  v Int
}
`

const server = await startPostgres()
let prisma

beforeAll(async () => {
  const cwd = scratchFolder()
  // Generating needs no schema engine, but Prisma downloads one unless it is given a path. Nor may it call home.
  const env = { ...process.env, PRISMA_SCHEMA_ENGINE_BINARY: process.execPath, CHECKPOINT_DISABLE: '1' }
  const run = (file, ...args) => promisify(execFile)(file, args, { cwd, env, timeout: 240_000 })
  writeFileSync(join(cwd, 'package.json'), '{}')
  writeFileSync(join(cwd, 'schema.prisma'), SCHEMA)
  await run(
    'npm',
    'install',
    '--prefix',
    cwd,
    '--prefer-offline',
    '--ignore-scripts',
    '--no-audit',
    ...PACKAGES,
  )
  await run(join(cwd, 'node_modules/.bin/prisma'), 'generate')

  const load = createRequire(join(cwd, 'package.json'))
  const adapter = new (load('@prisma/adapter-pg').PrismaPg)({ connectionString: server.url })
  prisma = new (load('@prisma/client').PrismaClient)({ adapter })
  await server.query(`${DATA_TABLE}; CREATE SCHEMA fencepost`)
}, 300_000)
afterAll(() => Promise.resolve(prisma?.$disconnect()).finally(server.stop))

const createStore = () =>
  postgresStore(
    {
      transaction: (work) => prisma.$transaction(work, { maxWait: 5_000, timeout: 65_000 }),
      query: (tx, sql) => tx.$queryRawUnsafe(sql),
    },
    { table: 'fencepost.marks' },
  )
const read = async (tx, k) => (await tx.data.findUnique({ where: { k } }))?.v
const write = (tx, k, v) => tx.data.upsert({ where: { k }, create: { k, v }, update: { v } })
const run = (name, step, work, options) =>
  guardOn(createStore(), options).run(name, fence(name, step), ({ tx }) => work(tx))

conforms('Prisma', { createStore, data: { rollsBack: true, read, write } })

test('a query built during the turn and run after it fails', async () => {
  const [lazy] = await run('lazy', 1, (tx) => [write(tx, 'lazy', 1)])
  await expect(Promise.resolve(lazy)).rejects.toThrow(/transaction/i)
  expect(await read(prisma, 'lazy')).toBeUndefined()
})

test('a swallowed error is no success, and the mark outlives it', async () => {
  const work = (tx) => write(tx, 'swallowed', 1).then(() => tx.$queryRaw`SELECT 1 / 0`.catch(() => {}))
  expect(await outcome(run('swallowed', 2, work))).toBe('TRANSACTION_ABORTED')
  expect(await read(prisma, 'swallowed')).toBeUndefined()
  expect(await outcome(run('swallowed', 1, () => {}))).toBe('STALE_TOKEN')
})

test("gives up on another instance's turn after waitMs", async () => {
  const [started, finish] = [latch(), latch()]
  const first = run('slow', 1, () => {
    started.open()
    return finish
  })
  await started
  const second = await outcome(run('slow', 2, () => {}, { waitMs: 100 }))
  finish.open()
  await first
  expect(second).toBe('TURN_TIMEOUT')
})
