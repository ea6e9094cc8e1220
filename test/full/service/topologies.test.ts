import { expect, onTestFinished, test } from 'vitest'
import { fencepost } from '../../cli/support.ts'
import { serve } from '../../service/support.ts'
import { startCluster } from '../../support/cluster.ts'
import { startRedisWithClock } from '../../support/faketime.ts'
import { startSentinel } from '../../support/sentinel.ts'

const json = async (url, ...args) => JSON.parse((await fencepost([...args, '--json', '--redis', url])).stdout)

test.each([
  ['Sentinel', startSentinel],
  ['Cluster', startCluster],
])('on %s, doctor examines each primary, and ls sees what the service granted', async (_, start) => {
  const group = await start()
  onTestFinished(() => group.stop())
  const primaries = (await group.primaries()).map(({ port }) => `127.0.0.1:${port}`)
  await expect
    .poll(async () => (await json(group.url, 'doctor')).filter(({ level }) => level !== 'ok'))
    .toEqual([])
  const examined = (await json(group.url, 'doctor')).filter(({ check }) => check === 'version')
  expect(examined.map(({ server }) => server).sort()).toEqual(primaries.sort())

  const { hold, post } = await serve(group.url, { prefix: 'fencepost' })
  const { lease } = await hold(Array.from({ length: 40 }, (_, i) => `stock:${i}`))
  expect(await json(group.url, 'ls')).toHaveLength(40)
  expect((await fencepost(['run', 'stock:7', '--redis', group.url, '--', 'true'])).code).toBe(75)
  expect((await post('release', lease)).body.released).toBe(true)
})

test("doctor says what to use when given one of a Cluster's nodes", async () => {
  const cluster = await startCluster({ replicas: false })
  onTestFinished(() => cluster.stop())
  const results = await Promise.all(cluster.nodes.map(({ url }) => fencepost(['doctor', '--redis', url])))
  for (const { code, stdout } of results)
    expect([code, stdout]).toEqual([1, expect.stringContaining('redis+cluster://')])
})

test('doctor measures the skew of the clock', async () => {
  const redis = await startRedisWithClock()
  onTestFinished(() => redis.stop())
  for (const [seconds, level] of [
    [-60, 'warn'],
    [200_000, 'fail'],
  ]) {
    redis.setClockOffset(seconds)
    const clock = (await json(redis.url, 'doctor')).find(({ check }) => check === 'clock')
    expect(clock.level).toBe(level)
    expect(Number.parseInt(clock.found, 10) / 1000).toBeCloseTo(Math.abs(seconds), -1)
  }
})
