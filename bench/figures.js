export function quantile(values, share) {
  const sorted = Float64Array.from(values).sort()
  return sorted[Math.min(sorted.length - 1, Math.floor(sorted.length * share))]
}

export const median = (values) => quantile(values, 0.5)

/** Three significant digits, or a whole number. */
export const figure = (value) =>
  value.toLocaleString('en', value < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 })

/** "median (lowest–highest)" */
export const spread = (values) =>
  `${figure(median(values))} (${figure(Math.min(...values))}–${figure(Math.max(...values))})`

export const ratio = (value) => `${value.toFixed(value < 0.1 ? 3 : 2)}x`

export function printTable(title, head, rows) {
  const all = [head, head.map(() => '---'), ...rows]
  const widths = head.map((_, i) => Math.max(...all.map((row) => String(row[i]).length)))
  console.log(`\n${title}\n`)
  for (const row of all)
    console.log(`| ${row.map((cell, i) => String(cell).padEnd(widths[i])).join(' | ')} |`)
}
