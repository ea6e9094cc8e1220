// The package as a user gets it: installed into empty folders, and loaded in every way that people load one.
import { execFile } from 'node:child_process'
import { readdirSync, writeFileSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { promisify } from 'node:util'
import { build } from 'esbuild'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { scratchFolder } from '../../support/processes.ts'
import { startRedis } from '../../support/redis.ts'

const ROOT = resolve(import.meta.dirname, '../../..')
const tool = (name) => join(ROOT, 'node_modules/.bin', name)
const env = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^(npm_|REDIS_URL|NODE_PATH)/.test(name)),
)
const run = (cwd, file, ...args) =>
  promisify(execFile)(file, args, { cwd, env }).then(
    ({ stdout }) => stdout,
    (error) => Promise.reject(new Error(error.stdout + error.stderr)),
  )

async function projectWith(...packages) {
  const folder = scratchFolder()
  writeFileSync(join(folder, 'package.json'), '{}')
  await run(folder, 'npm', 'install', '--prefer-offline', ...packages)
  return folder
}

const BODY = `
const guard = createGuard({ store: memoryStore() })
const locks = createCoordinator({ redis: process.argv[2] })
locks
  .withLock('r', (lease) => guard.run('r', lease.headers(), () => 'sold'))
  .then(console.log, (error) => console.log(error instanceof FencepostError, error.message))
`
const IMPORTING = `import { createCoordinator } from 'fencepost'
import { createGuard, FencepostError, memoryStore } from 'fencepost/guard'${BODY}`
const REQUIRING = `const { createCoordinator } = require('fencepost')
const { createGuard, FencepostError, memoryStore } = require('fencepost/guard')${BODY}`

let redis
let tarball
let app

beforeAll(async () => {
  redis = await startRedis()
  const packed = scratchFolder()
  await run(ROOT, 'npm', 'pack', '--ignore-scripts', '--pack-destination', packed)
  tarball = join(packed, readdirSync(packed)[0])
  app = await projectWith(tarball, '@types/node@20')
  for (const file of ['app.mjs', 'typed.mts', 'typed.cts']) writeFileSync(join(app, file), IMPORTING)
  writeFileSync(join(app, 'app.cjs'), REQUIRING)
}, 300_000)
afterAll(() => redis.stop())

test('publint and attw find nothing', async () => {
  expect(await run(ROOT, tool('publint'), '--strict', '--level', 'warning', tarball)).toContain('All good')
  expect(await run(ROOT, tool('attw'), tarball)).toContain('No problems found')
})

test('fencepost demo runs from the tarball', async () => {
  expect(await run(app, join(app, 'node_modules/.bin/fencepost'), 'demo')).toContain('409')
})

test('fencepost demo runs from a git URL', async () => {
  const folder = await projectWith(`git+file://${ROOT}`)
  expect(await run(folder, join(folder, 'node_modules/.bin/fencepost'), 'demo')).toContain('409')
}, 900_000)

test.for([['app.mjs'], ['app.cjs'], ['--no-experimental-require-module', 'app.cjs']])(
  'node %s works',
  async (args) => {
    for (const target of [redis.url, 'embedded'])
      expect(await run(app, process.execPath, ...args, target)).toBe('sold\n')
  },
)

test('require and import give one copy', async () => {
  const source =
    "import('fencepost').then((m) => console.log(m.FencepostError === require('fencepost/guard').FencepostError))"
  expect(await run(app, process.execPath, '--eval', source)).toContain('true')
})

test('TypeScript checks it, libraries included, with no types but those of Node', async () => {
  writeFileSync(join(app, 'testing.mts'), "export * from 'fencepost/testing'")
  const flags = ['--strict', '--module', 'node16', '--target', 'es2022', '--types', 'node']
  await run(app, tool('tsc'), ...flags, 'typed.mts', 'typed.cts', 'testing.mts')
  for (const file of ['typed.mjs', 'typed.cjs'])
    expect(await run(app, process.execPath, file, redis.url)).toBe('sold\n')
})

test('importing loads no web server, command line, database driver or WebAssembly', async () => {
  const source =
    "require('fencepost'); require('fencepost/guard'); console.log(Object.keys(require.cache).join())"
  const loaded = await run(app, process.execPath, '--no-experimental-require-module', '--eval', source)
  expect(loaded).toContain('node_modules/ioredis/')
  expect(loaded).not.toMatch(
    /node_modules\/(express|commander|pino|httpxy|pg|mysql2|better-sqlite3|wasmoon)\//,
  )
})

test.for(['app.mjs', 'app.cjs'])('a bundle of %s works away from node_modules', async (entry) => {
  const [away, options] = [
    scratchFolder(),
    { entryPoints: [join(app, entry)], bundle: true, platform: 'node' },
  ]
  await build({ ...options, outfile: join(away, 'bundle.cjs'), minify: true })
  expect(await run(away, process.execPath, 'bundle.cjs', redis.url)).toBe('sold\n')
  expect(await run(away, process.execPath, 'bundle.cjs', 'embedded')).toMatch(/^true .*"wasmoon" as external/)

  await build({ ...options, outfile: join(app, 'bundle.cjs'), external: ['wasmoon'] })
  expect(await run(app, process.execPath, 'bundle.cjs', 'embedded')).toBe('sold\n')
})
