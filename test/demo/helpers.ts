import { once } from 'node:events'
import { afterAll, expect } from 'vitest'
import { start, until } from '../support/processes.ts'

const running = new Set()
afterAll(() => {
  for (const demo of running) demo.signalGroup('SIGKILL')
})

/** The built demo, in a process group of its own, as a terminal would start it. */
export function startDemo({ args = [], env = {}, main = 'dist/cli/main.js' } = {}) {
  const child = start(process.execPath, [main, 'demo', ...args], {
    detached: true,
    env: { PATH: process.env.PATH, ...env },
  })
  const exited = once(child, 'exit')
  const closed = once(child, 'close')
  const signalGroup = (signal) => {
    try {
      return process.kill(-child.pid, signal)
    } catch {
      return false
    }
  }
  running.add(child)
  child.on('close', () => running.delete(child))
  return Object.assign(child, {
    signalGroup,
    async prints(pattern) {
      await until(
        `the demo to print ${pattern}`,
        () => pattern.test(child.output) || !running.has(child),
        50_000,
      )
      expect(child.output).toMatch(pattern)
      return pattern.exec(child.output)
    },
    /** Its exit code, and whether any process that it started was still there when it ended. */
    async end() {
      const [code] = await exited
      const leftBehind = signalGroup('SIGKILL')
      await closed
      return { code, leftBehind }
    },
  })
}

export async function startLiveDemo(env = {}) {
  const demo = startDemo({ args: ['--live', '--port', '0'], env })
  const [, url] = await demo.prints(/Metrics +(\S+)\/metrics/)
  const headers = env.FENCEPOST_API_KEY ? { Authorization: `Bearer ${env.FENCEPOST_API_KEY}` } : {}
  const metrics = async () => (await fetch(`${url}/metrics`, { headers })).text()
  const sample = async (series) => Number((await metrics()).split(`\n${series} `)[1]?.split('\n')[0])
  return Object.assign(demo, { url, metrics, sample })
}
