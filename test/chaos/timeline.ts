// Draws a history as one HTML page that needs no other file: a row per resource and worker, a bar per lease.
import type { Verdict } from './checker.ts'
import type { Attempt, History } from './history.ts'

const [LEFT, ROW, GAP, FAULT_ROW] = [130, 17, 16, 20]
const MIN_WIDTH = 1020
const MIN_PIXELS_PER_MS = 0.08
const EXAMPLES = 2

const KINDS = {
  acknowledged: ['#2b7bba', 'acknowledged'],
  refused: ['#e69500', 'refused (▼ by the guard, ▽ by the holder)'],
  unknown: ['#8a8f98', 'no answer, or killed'],
  lost: ['#d7191c', 'acknowledged, then lost'],
  culprit: ['#7b3294', 'broke a rule (◆)'],
}

const STYLE = `
  body { font: 14px/1.5 system-ui, sans-serif; color: #1c2128; background: #fff; margin: 20px }
  h1 { font-size: 19px; margin: 0 } p { margin: 6px 0 } code { font-size: 12px }
  .legend span { margin-right: 18px; white-space: nowrap }
  .legend i { display: inline-block; width: 12px; height: 12px; margin-right: 5px; vertical-align: -1px }
  .chart { overflow-x: auto } text { font-size: 12px; fill: #424a53 } .name { font-weight: 600; fill: #1c2128 }`

const text = (value) => String(value).replace(/[&<>"]/g, (character) => `&#${character.charCodeAt(0)};`)

export function timeline(history: History, verdict: Verdict, command: string): string {
  const { system, store, fault, ttlMs } = history.round
  const { acknowledged, lost, refused, recoveryMs, violations } = verdict
  const title = text(`${system}, ${store} store: ${fault}`)
  const legend = Object.values(KINDS).map(
    ([colour, name]) => `<span><i style="background:${colour}"></i>${name}</span>`,
  )
  const listed = [...new Set(violations.map(({ kind }) => kind))].map((kind) => {
    const all = violations.filter((violation) => violation.kind === kind)
    const examples = all.slice(0, EXAMPLES).map(({ message }) => text(message))
    return `<li><b>${kind} (${all.length}):</b> ${examples.join('; ')}${all.length > EXAMPLES ? '; …' : ''}`
  })
  return `<!doctype html>
<html lang="en"><meta charset="utf-8"><title>${title}</title><style>${STYLE}</style>
<h1>${title}</h1>
<p><b>${violations.length || 'No'} violations.</b> ${acknowledged} updates acknowledged, ${lost} lost, ${refused} refused.
Longest recovery ${recoveryMs} ms. TTL ${ttlMs} ms. Each bar is a lease; point at a marked one for details.</p>
<p><code>${text(command)}</code></p>
<p class="legend">${legend.join('')}</p>
<div class="chart">${chart(history, verdict)}</div>
<ul>${listed.join('')}</ul></html>`
}

function chart({ round, attempts, strikes, endedAt }: History, { violations }: Verdict): string {
  const scale = Math.max(MIN_WIDTH / endedAt, MIN_PIXELS_PER_MS)
  const x = (ms: number) => Math.round((LEFT + Math.min(ms, endedAt) * scale) * 10) / 10
  const faults = stack(strikes, x)
  const top = 24 + FAULT_ROW * Math.max(1, ...faults.map(({ row }) => row + 1)) + GAP / 2
  const y = (resource: string, worker: number) =>
    top + round.resources.indexOf(resource) * (round.workers * ROW + GAP) + worker * ROW
  const bottom = y(round.resources.at(-1), round.workers)
  const parts = ['<text class="name" y="38">faults</text>']

  for (let ms = 0; ms < endedAt; ms += 1000) {
    parts.push(`<path d="M${x(ms)} 18V${bottom}" stroke="#d8dee4"/>`)
    parts.push(`<text x="${x(ms)}" y="12" text-anchor="middle">${ms / 1000} s</text>`)
  }
  for (const { fault, from, to, row } of faults) {
    const [left, width, level] = [x(from), Math.max(2, x(to) - x(from)), 24 + row * FAULT_ROW]
    parts.push(`<rect x="${left}" y="${level}" width="${width}" height="${bottom - level}" opacity=".06"/>`)
    parts.push(`<rect x="${left}" y="${level + 15}" width="${width}" height="3" fill="#1c2128"/>`)
    parts.push(`<text class="name" x="${left}" y="${level + 12}">${text(fault)}</text>`)
  }
  for (const resource of round.resources) {
    parts.push(`<text class="name" y="${y(resource, 0) + 12}">${text(resource)}</text>`)
    for (let worker = 0; worker < round.workers; worker++) {
      parts.push(
        `<text x="${LEFT - 8}" y="${y(resource, worker) + 12}" text-anchor="end">worker ${worker + 1}</text>`,
      )
    }
  }

  const blamed = new Map(violations.toReversed().map((violation) => [violation.attempt, violation]))
  const outline = ({ resource, worker, grantedAt, endedAt }: Attempt) =>
    `M${x(grantedAt)} ${y(resource, worker) + 3}h${Math.max(0.8, x(endedAt) - x(grantedAt)).toFixed(1)}v11H${x(grantedAt)}z`
  const isPlain = ({ id, outcome }: Attempt) => outcome === 'acknowledged' && !blamed.has(id)
  parts.push(`<path fill="${KINDS.acknowledged[0]}" d="${attempts.filter(isPlain).map(outline).join('')}"/>`)
  for (const attempt of attempts.filter((attempt) => !isPlain(attempt))) {
    const { id, outcome, reason, resource, worker, endedAt } = attempt
    const violation = blamed.get(id)
    const kind = violation ? (violation.kind === 'lost' ? 'lost' : 'culprit') : outcome
    const [colour] = KINDS[kind] ?? KINDS.unknown
    const sign = { culprit: '◆', refused: reason === 'LEASE_LOST' ? '▽' : '▼' }[kind] ?? ''
    const detail = text(violation?.message ?? `${id}: ${outcome}, ${reason}`)
    const mark = `<text x="${x(endedAt) + 1}" y="${y(resource, worker) + 13}" style="fill:${colour};font-size:15px;stroke:#fff;stroke-width:4;paint-order:stroke">${sign}</text>`
    parts.push(`<g><title>${detail}</title><path fill="${colour}" d="${outline(attempt)}"/>${mark}</g>`)
  }
  return `<svg role="img" aria-label="Leases over time" width="${x(endedAt) + 90}" height="${bottom + 8}">${parts.join('\n')}</svg>`
}

/** Gives each strike the first row in which its bar and its label have room. */
function stack(strikes: History['strikes'], x: (ms: number) => number) {
  const rowEnds: number[] = []
  return strikes
    .toSorted((a, b) => a.from - b.from)
    .map((strike) => {
      const free = rowEnds.findIndex((end) => end < x(strike.from))
      const row = free < 0 ? rowEnds.length : free
      rowEnds[row] = Math.max(x(strike.to), x(strike.from) + 7.5 * strike.fault.length) + 6
      return { ...strike, row }
    })
}
