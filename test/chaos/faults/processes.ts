import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { MAX_TURN_MS } from '../stage.ts'
import { type Blow, type Fault, WORK_MS } from './fault.ts'

const IN_HANDLER = ['before the write', 'after the write']

/** The worker stops itself, because no signal from here could land on that line. */
async function freeze(worker, resume, when: string) {
  resume({ freeze: when })
  await once(worker, 'freezing', { signal: AbortSignal.timeout(10_000) })
}

export async function killHolder({ stage, actor, attempt, healed }: Blow) {
  await actor.kill()
  healed()
  stage.attempts.push({ ...attempt, endedAt: stage.now(), outcome: 'unknown', reason: 'killed' })
  await stage.replace(actor)
}

export const PROCESS_FAULTS: Record<string, Fault> = {
  'holder-frozen': {
    about: 'SIGSTOP for 1.5 to 2 TTLs, just before or just after the holder checks its lock for the write',
    async strike({ actor, resume, random, ttlMs }) {
      await freeze(actor, resume, random.pick(['before the check', 'after the check']))
      await sleep(random.between(1.5 * ttlMs, 2 * ttlMs))
      actor.signal('SIGCONT')
    },
  },
  'holder-overtaken': {
    about:
      'SIGSTOP after the check, until the next holder has read; the old holder then writes before the new',
    async strike({ stage, actor, attempt, resume }) {
      await freeze(actor, resume, 'after the check')
      const successor = await stage.catch('holder', attempt.resource)
      actor.signal('SIGCONT')
      await sleep(WORK_MS)
      successor?.resume()
    },
  },
  'holder-killed': {
    about: 'SIGKILL between read and write; the same process is waiting for the other resources',
    strike: killHolder,
  },
  'guard-frozen': {
    about: 'SIGSTOP of an API instance for 2 s, in the middle of a write',
    points: IN_HANDLER,
    async strike({ actor }) {
      actor.signal('SIGSTOP')
      await sleep(MAX_TURN_MS + 500)
      actor.signal('SIGCONT')
    },
  },
  'guard-killed': {
    about: 'SIGKILL of an API instance in the middle of a write, until its replacement listens',
    points: IN_HANDLER,
    sparesMemory: true,
    strike: ({ stage, actor }) => stage.replace(actor),
  },
  'handler-stalled': {
    about: 'An admitted write waits 1.3 s in its handler; its holder gives up after 1 s',
    points: ['before the write'],
    strike: () => sleep(1300),
  },
}
