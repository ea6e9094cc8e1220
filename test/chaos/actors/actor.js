// The child's side of ../actor.ts. Actors are plain JavaScript on dist/, so that a killed one is soon replaced.
import { readdirSync } from 'node:fs'

const MAX_PAUSE_MS = 15_000
const paused = new Map()

/** Reports that a trap has sprung, and waits to be told how to go on. */
export function pause(trap, details = {}) {
  return new Promise((resolve) => {
    const resume = (orders = {}) => {
      clearTimeout(timer)
      paused.delete(trap)
      resolve(orders)
    }
    const timer = setTimeout(resume, MAX_PAUSE_MS)
    paused.set(trap, resume)
    process.send({ event: 'caught', trap, ...details })
  })
}

const COMMON = {
  resume: ({ trap, ...orders }) => paused.get(trap)?.(orders),
  measure() {
    globalThis.gc()
    return { heapBytes: process.memoryUsage().heapUsed, descriptors: readdirSync('/dev/fd').length }
  },
}

export function serve(commands) {
  process.on('disconnect', () => process.exit())
  process.on('message', async ({ id, command, argument }) => {
    process.send({ id, result: await (commands[command] ?? COMMON[command])(argument) })
  })
}
