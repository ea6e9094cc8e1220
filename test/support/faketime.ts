import { renameSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { scratchFolder } from './processes.ts'
import { program } from './programs.ts'
import { startRedis } from './redis.ts'

// The loader expands $LIB. The faketime command is not asked for this path, because it fails if any killed process
// with the same pid has left a semaphore behind.
const LIBRARY = '/usr/$LIB/faketime/libfaketimeMT.so.1'

/** `startRedis`, with a wall clock that `setClockOffset(seconds)` puts that far from the true time, at once. */
export async function startRedisWithClock() {
  program('faketime')
  const file = join(scratchFolder(), 'offset')
  const setClockOffset = (seconds) => {
    writeFileSync(`${file}.next`, `${seconds < 0 ? '' : '+'}${seconds}\n`)
    renameSync(`${file}.next`, file)
  }
  setClockOffset(0)
  const server = await startRedis([], {
    // With libc next in line, libfaketime does not start up inside Redis's allocator, where it hangs.
    LD_PRELOAD: `${LIBRARY}:libc.so.6`,
    FAKETIME_TIMESTAMP_FILE: file,
    FAKETIME_NO_CACHE: '1',
    FAKETIME_DONT_FAKE_MONOTONIC: '1',
  })
  if (server.child.output.includes('cannot be preloaded')) throw new Error(`libfaketime is not at ${LIBRARY}`)
  unlinkSharedMemory(server.child.pid)
  const { start } = server
  return Object.assign(server, {
    setClockOffset,
    start: () => start().then(() => unlinkSharedMemory(server.child.pid)),
  })
}

/** libfaketime removes these only on a clean exit. A running process keeps its use of them. */
function unlinkSharedMemory(pid) {
  for (const name of ['faketime_shm', 'sem.faketime_sem']) rmSync(`/dev/shm/${name}_${pid}`, { force: true })
}
