// `npm run chaos`. docs/chaos.md describes it.
import { randomInt } from 'node:crypto'
import { existsSync } from 'node:fs'
import { Command, InvalidArgumentError, Option } from 'commander'
import { Cast } from './cast.ts'
import { check } from './checker.ts'
import { FAULTS, PROGRAMMES } from './faults/index.ts'
import type { History } from './history.ts'
import { commandFor, markdown, save, summary, tables } from './report.ts'
import { playRound, STORES, SYSTEMS, tracksOf } from './round.ts'
import { soak } from './soak.ts'

const [ROUND_S, SOAK_S] = [2, 1200]

function wholeNumber(text: string): number {
  if (/^\d{1,9}$/.test(text)) return Number(text)
  throw new InvalidArgumentError('It must be a whole number.')
}

function atLeastOne(text: string): number {
  if (wholeNumber(text) > 0) return Number(text)
  throw new InvalidArgumentError('It must be at least 1.')
}

const anyOf = (name: string, choices: string[]) =>
  new Option(`--${name} <names...>`, `the ${name} to run`).choices(choices).default(choices, 'all')

const options = new Command('npm run chaos --')
  .description('Runs workers under locks while faults strike, and checks what happened.')
  .addOption(anyOf('systems', SYSTEMS))
  .addOption(anyOf('stores', STORES))
  .addOption(anyOf('faults', Object.keys(PROGRAMMES)))
  .option('--seed <number>', 'chooses the strikes (default: at random)', wholeNumber)
  .option(
    '--duration <seconds>',
    `of each round (default: ${ROUND_S}, or ${SOAK_S} for the soak)`,
    wholeNumber,
  )
  .option('--width <number>', 'resources per workload', atLeastOne, 1)
  .option('--out <folder>', 'where results collect', 'chaos-report')
  .option('--soak', 'look for leaks in one long round')
  .option('--table', 'only print the results collected so far')
  .option('--list', 'only describe the faults')
  .parse()
  .opts()
const { seed = randomInt(1_000_000), duration = options.soak ? SOAK_S : ROUND_S, width, out } = options

/** Others are expected to break the rules. Only Fencepost fails the run by doing so. */
function judge(history: History, leaks: string[] = []) {
  const { system, store, fault } = history.round
  const verdict = check(history)
  const page = save(out, history, verdict)
  const kinds = [...new Set(verdict.violations.map(({ kind }) => kind))].join(', ')
  console.log(
    fault.padEnd(23),
    system.padEnd(16),
    store.padEnd(9),
    summary([verdict]).replaceAll('*', '').padEnd(28),
    kinds,
  )
  const problems = [...verdict.violations.map(({ message }) => message), ...leaks]
  if (system === 'fencepost' && problems.length > 0)
    fail(history.round, [...problems.slice(0, 10), `Timeline: ${page}`])
}

function fail(round, lines: string[]) {
  process.exitCode = 1
  console.error([`FAILED with seed ${seed}`, ...lines, `Repeat it: ${commandFor(round)}`].join('\n  '))
}

async function run(cast: Cast) {
  const durationMs = duration * 1000
  console.log(`Seed ${seed}. Acknowledged / lost / refused / seconds to recover:`)
  const plans = options.soak
    ? [{ fault: 'soak', seed, durationMs }]
    : options.faults
        .flatMap((fault) =>
          options.systems.flatMap((system) =>
            options.stores.map((store) => ({ system, store, fault, seed, durationMs, width })),
          ),
        )
        .filter((plan) => tracksOf(plan).every((track) => track.length > 0))
  for (const plan of plans) {
    try {
      const result = options.soak
        ? await soak(cast, seed, durationMs)
        : { history: await playRound(cast, plan) }
      judge(result.history, result.leaks)
      if (result.text) console.log(`\n${result.text}`)
    } catch (error) {
      return fail(plan, [error.stack])
    }
  }
  console.log(`\nTimelines are in ${out}/. For the table of all rounds there: npm run chaos -- --table`)
}

if (options.list) {
  console.log(
    markdown(
      ['Fault', 'What happens'],
      Object.entries(FAULTS).map(([name, { about }]) => [name, about]),
    ),
  )
} else if (options.table) {
  console.log(existsSync(out) ? tables(out) : `There are no results in ${out} yet.`)
} else {
  // On exit, test/support/processes.ts kills every child, frozen or not.
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => process.exit(130))
  const cast = new Cast()
  await run(cast)
  await cast.stop()
  process.exit()
}
