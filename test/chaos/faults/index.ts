import { CLOCK_FAULTS } from './clocks.ts'
import { FAILOVER_FAULTS } from './failover.ts'
import { LINK_FAULTS } from './links.ts'
import { PROCESS_FAULTS } from './processes.ts'
import { REDIS_FAULTS } from './redis.ts'

export const FAULTS = {
  ...PROCESS_FAULTS,
  ...LINK_FAULTS,
  ...REDIS_FAULTS,
  ...FAILOVER_FAULTS,
  ...CLOCK_FAULTS,
}

const [processes, links, redis] = [PROCESS_FAULTS, LINK_FAULTS, REDIS_FAULTS].map(Object.keys)
const clocks = Object.keys(CLOCK_FAULTS).filter((name) => name !== 'clock-back-dead-holder')

/** What `--faults` can name, as tracks. Tracks run side by side, and each strikes with its faults at random. */
export const PROGRAMMES: Record<string, string[][]> = {
  none: [],
  ...Object.fromEntries(Object.keys(FAULTS).map((name) => [name, [[name]]])),
  mixed: [processes, links, redis, clocks],
  'mixed-failover': [processes, ['failover']],
}
