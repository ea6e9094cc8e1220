import { execFileSync } from 'node:child_process'
import { renameSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { scratchFolder } from './processes.ts'
import { program } from './programs.ts'
import { startRedis } from './redis.ts'

/** A wall clock that can be stepped, for the programs that are started with its `env`. */
export function fakeClock() {
  const file = join(scratchFolder(), 'offset')
  const library = execFileSync(program('faketime'), ['-m', '-f', '+0', 'printenv', 'LD_PRELOAD'])
  const clock = {
    env: {
      // With libc next in line, libfaketime does not start up inside Redis's allocator, where it hangs.
      LD_PRELOAD: `${String(library).trim()}:libc.so.6`,
      FAKETIME_TIMESTAMP_FILE: file,
      FAKETIME_NO_CACHE: '1',
      FAKETIME_DONT_FAKE_MONOTONIC: '1',
    },
    /** Puts the clock this far from the true time, at once. */
    setOffset(seconds) {
      writeFileSync(`${file}.next`, `${seconds < 0 ? '' : '+'}${seconds}\n`)
      renameSync(`${file}.next`, file)
    },
  }
  clock.setOffset(0)
  return clock
}

/** `startRedis`, with `setClockOffset(seconds)`. */
export async function startRedisWithClock(args = []) {
  const clock = fakeClock()
  return Object.assign(await startRedis(args, clock.env), { setClockOffset: clock.setOffset })
}
