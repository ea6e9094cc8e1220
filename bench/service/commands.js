import { CLI, medianOf, timeProgram } from './support.js'

const RUNS = 11

export async function commands(redis) {
  const time = (...argv) => medianOf(RUNS, () => timeProgram(...argv))
  const fencepost = (...args) => time(process.execPath, CLI, ...args)
  const bare = await time('true')
  const run = await fencepost('run', 'job', '--redis', redis.url, '--', 'true')
  console.log(`\nFrom start to exit, median of ${RUNS}`)
  console.table({
    'node, doing nothing': { ms: await time(process.execPath, '-e', '0') },
    'fencepost --help': { ms: await fencepost('--help') },
    'fencepost inspect': { ms: await fencepost('inspect', 'job', '--redis', redis.url) },
    'what fencepost run adds to a command': { ms: run - bare },
  })
}
