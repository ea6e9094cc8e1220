import { setTimeout as sleep } from 'node:timers/promises'
import type { Fault } from './fault.ts'
import { killHolder } from './processes.ts'
import { sudden } from './redis.ts'

const HOUR = 3600
const SPANS = { '5s': 5, hour: HOUR, year: 365 * 24 * HOUR }

function setOffset(redis, seconds: number) {
  redis.offset = seconds
  redis.setClockOffset(seconds)
}

function step(about: string, seconds: number): Fault {
  const toggle = ({ stage: { redis } }) => setOffset(redis, redis.offset === seconds ? 0 : seconds)
  return { ...sudden(`${about}; the next strike puts it right`, toggle), needs: ['clock'] }
}

export const CLOCK_FAULTS: Record<string, Fault> = {
  ...Object.fromEntries(
    Object.entries(SPANS).flatMap(([span, seconds]) => [
      [`clock-back-${span}`, step("Redis's clock steps back", -seconds)],
      [`clock-forward-${span}`, step("Redis's clock steps forward", seconds)],
    ]),
  ),
  'clock-back-dead-holder': {
    about: "The holder is killed as Redis's clock steps back an hour",
    needs: ['clock'],
    terms: { ttlMs: 1000, recoveryMs: 2000, resources: ['set'] },
    async strike(blow) {
      // Frozen first, so that no renewal sets a new deadline after the step.
      blow.actor.signal('SIGSTOP')
      await sleep(20)
      setOffset(blow.stage.redis, (blow.stage.redis.offset ?? 0) - HOUR)
      await killHolder(blow)
    },
  },
  'client-clock': sudden(
    "The holder's `Date.now()` jumps an hour ahead or behind, and stays so",
    ({ actor, random }) => actor.tell('shiftClock', random.pick([-HOUR, HOUR]) * 1000),
  ),
}
