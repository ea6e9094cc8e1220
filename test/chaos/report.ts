// The folder of results. Each round has its own files, so that several runs add up to one table.
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import type { Verdict } from './checker.ts'
import { PROGRAMMES } from './faults/index.ts'
import type { History, Round } from './history.ts'
import { STORES, SYSTEMS } from './round.ts'
import { timeline } from './timeline.ts'

export function commandFor({ system, store, fault, seed, durationMs, width }: Round): string {
  const terms = `--seed ${seed} --duration ${durationMs / 1000}${width > 1 ? ` --width ${width}` : ''}`
  if (fault === 'soak') return `npm run chaos -- --soak ${terms}`
  return `npm run chaos -- --systems ${system} --stores ${store} --faults ${fault} ${terms}`
}

/** Gives the path of the timeline. */
export function save(folder: string, history: History, verdict: Verdict): string {
  const { system, store, fault, seed } = history.round
  const stem = join(folder, [system, store, fault, seed].join('_'))
  mkdirSync(folder, { recursive: true })
  writeFileSync(`${stem}.history.json`, JSON.stringify(history))
  writeFileSync(`${stem}.verdict.json`, JSON.stringify({ ...history.round, ...verdict }))
  writeFileSync(`${stem}.html`, timeline(history, verdict, commandFor(history.round)))
  return `${stem}.html`
}

const figure = (number: number) => number.toLocaleString('en')
const sum = (verdicts, name) => figure(verdicts.reduce((total, verdict) => total + verdict[name], 0))

/** Acknowledged / lost / refused / the longest time to recover. */
export function summary(verdicts: Verdict[]): string {
  if (verdicts.length === 0) return ''
  const slowest = verdicts.reduce((a, b) => (b.recoveryMs > a.recoveryMs ? b : a))
  const recovery = `${slowest.recovered ? '' : '>'}${(slowest.recoveryMs / 1000).toFixed(1)}`
  const lost = sum(verdicts, 'lost')
  const figures = [
    sum(verdicts, 'acknowledged'),
    lost === '0' ? lost : `**${lost}**`,
    sum(verdicts, 'refused'),
  ]
  return [...figures, recovery].join(' / ')
}

export function markdown(header: string[], rows: unknown[][]): string {
  return [header, header.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n')
}

const KINDS = ['lost', 'phantom', 'interleaved', 'oversold', 'charged-twice', 'stalled', 'crashed']

/** Every round in the folder: fault by fault, then in total. */
export function tables(folder: string): string {
  const results = readdirSync(folder)
    .filter((name) => name.endsWith('.verdict.json'))
    .map((name) => JSON.parse(readFileSync(join(folder, name), 'utf8')))
    .filter(({ fault }) => fault in PROGRAMMES)
  const where = (terms) =>
    results.filter((result) => Object.keys(terms).every((key) => result[key] === terms[key]))
  const systems = SYSTEMS.filter((system) => where({ system }).length > 0)
  const byFault = Object.keys(PROGRAMMES)
    .filter((fault) => where({ fault }).length > 0)
    .map((fault) => [fault, ...systems.map((system) => summary(where({ fault, system })))])
  const totals = systems
    .flatMap((system) => STORES.map((store) => where({ system, store })))
    .filter((rounds) => rounds.length > 0)
    .map((rounds) => {
      const violations = rounds.flatMap(({ violations }) => violations)
      const counts = KINDS.map((wanted) => figure(violations.filter(({ kind }) => kind === wanted).length))
      return [rounds[0].system, rounds[0].store, rounds.length, sum(rounds, 'acknowledged'), ...counts]
    })
  return [
    'Acknowledged / lost / refused / seconds to recover:',
    markdown(['Fault', ...systems], byFault),
    markdown(['System', 'Store', 'Rounds', 'acknowledged', ...KINDS], totals),
  ].join('\n\n')
}
