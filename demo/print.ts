import { styleText } from 'node:util'
import type { Books } from './books.ts'

/** One at a time: given a list, Node 20 colours a pipe too. */
type Style = 'bold' | 'dim' | 'cyan' | 'green' | 'red' | 'yellow'

const TIME_WIDTH = 10
const COLUMN_WIDTH = 35

function paint(style: Style, text: string): string {
  return styleText(style, text, { stream: process.stdout })
}

export function heading(title: string, subtitle: string): void {
  console.log(`\n${paint('bold', title)}  ${paint('dim', `(${subtitle})`)}\n`)
}

export function balance({ stocked, sold, faults }: Books): string {
  const totals = `${sold} of ${stocked} sold`
  return faults.length === 0
    ? paint('green', `✓ ${totals}: the books balance`)
    : paint('red', `✗ ${totals}: ${faults.join(', ')}`)
}

export function table(rows: (string | number)[][]): void {
  for (const [label, ...cells] of rows) {
    console.log(`  ${String(label).padEnd(24)}${cells.map((cell) => String(cell).padStart(12)).join('')}`)
  }
}

/** Two workers side by side, with time running down. It is the left one that freezes. */
export class Timeline {
  readonly #startedAt = performance.now()
  #frozen = false

  constructor(left: string, right: string) {
    console.log(paint('dim', ' '.repeat(TIME_WIDTH) + left.padEnd(COLUMN_WIDTH) + right))
  }

  step(column: number, text: string): void {
    if (column === 0) this.#line(text)
    else this.#line((this.#frozen ? paint('cyan', '┊') : ' ') + ' '.repeat(COLUMN_WIDTH - 1) + text)
  }

  refusal(column: number, text: string): void {
    this.step(column, paint('yellow', text))
  }

  freeze(text: string): void {
    this.#frozen = true
    this.#line(paint('cyan', `┬ ${text}`))
    console.log(' '.repeat(TIME_WIDTH) + paint('cyan', '┊ its lease runs out'))
  }

  wake(text: string): void {
    this.#frozen = false
    this.#line(paint('cyan', `┴ ${text}`))
  }

  #line(text: string): void {
    const time = `${((performance.now() - this.#startedAt) / 1000).toFixed(2)} s  `
    console.log(paint('dim', time.padStart(TIME_WIDTH)) + text)
  }
}
