import { once } from 'node:events'
import { expect, onTestFinished, test } from 'vitest'
import { createCoordinator } from '../../coordinator/index.ts'
import { start, stop, until } from '../support/processes.ts'
import { startRedis } from '../support/redis.ts'

/** Real processes that run the example. `terms` lists who was elected with which token, in order. */
async function startElection(size) {
  const redis = await startRedis()
  const locks = createCoordinator({ redis: redis.url })
  const env = { ...process.env, REDIS_URL: redis.url }
  const terms = []
  const candidates = Array.from({ length: size }, () => {
    const child = start(process.execPath, ['--import', 'tsx', 'examples/leader-election.ts'], { env })
    child.stdout.on('data', (text) => {
      for (const [, token] of String(text).matchAll(/elected with token (\d+)/g)) {
        terms.push({ child, token: Number(token) })
      }
    })
    return child
  })
  onTestFinished(async () => {
    await locks.close()
    await Promise.all([...candidates.map((child) => stop(child)), redis.stop()])
  })
  const inLine = (count) =>
    until(`${count} in line`, async () => (await locks.inspect('leader:scheduler')).waiterCount === count)
  const term = (index) => until(`term ${index}`, () => terms[index])
  await inLine(size - 1)
  return { redis, locks, terms, term, inLine }
}

test('a leader who resigns, freezes or is killed is replaced, each time with a higher token', async () => {
  const { locks, terms, term, inLine } = await startElection(3)
  const first = await term(0)
  expect(terms).toHaveLength(1)
  expect((await locks.inspect('leader:scheduler')).holders).toMatchObject([{ limited: false }])

  first.child.kill('SIGTERM')
  expect(await once(first.child, 'exit')).toEqual([0, null])

  const second = await term(1)
  second.child.kill('SIGSTOP')
  const third = await term(2)
  second.child.kill('SIGCONT')
  await until('the old leader to step down', () => /not leading: .*paused/.test(second.child.output))
  await inLine(1)

  const killedAt = performance.now()
  await stop(third.child)
  expect((await term(3)).child).toBe(second.child)
  expect(performance.now() - killedAt, 'well before the default TTL').toBeLessThan(15_000)

  const tokens = terms.map(({ token }) => token)
  expect(tokens).toEqual([...new Set(tokens)].sort())
})

test('nobody leads while Redis is down, and everyone stands again when it is back', async () => {
  const { redis, terms, term, inLine } = await startElection(2)
  const first = await term(0)
  await redis.kill()
  await until('the leader to step down', () => /not leading[\s\S]*standing/.test(first.child.output))
  expect(terms).toHaveLength(1)

  await redis.start()
  expect((await term(1)).token).toBeGreaterThan(first.token)
  await inLine(1)
  expect(terms).toHaveLength(2)
})

test('the example type-checks against the built package', async () => {
  const flags = '--ignoreConfig --noEmit --strict --skipLibCheck --module nodenext --types node'.split(' ')
  const tsc = start('node_modules/.bin/tsc', [...flags, 'examples/leader-election.ts'])
  const [exitCode] = await once(tsc, 'close')
  expect([exitCode, tsc.output]).toEqual([0, ''])
})
