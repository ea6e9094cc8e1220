import { figure, ratio } from '../figures.js'

const [WIDTH, ROW, LEFT, LONGEST] = [720, 66, 20, 500]

/** An SVG with a pair of bars for each row, scaled so that the best peer's bars have one length. */
export function chart(rows) {
  const unit = LONGEST / Math.max(1, ...rows.map(({ own, best }) => own / best))
  const bar = (y, length, colour, label) =>
    `<rect x="${LEFT}" y="${y}" width="${length.toFixed(1)}" height="14" rx="2" fill="${colour}"/>` +
    `<text x="${(LEFT + length + 8).toFixed(1)}" y="${y + 11}" font-size="12">${label}</text>`
  const body = rows.map(({ title, own, best }, i) => {
    const y = 60 + i * ROW
    return (
      `<text x="${LEFT}" y="${y}" font-size="13" font-weight="600">${title}</text>` +
      bar(y + 8, (unit * own) / best, '#1a7f64', `Fencepost ${figure(own)} (${ratio(own / best)})`) +
      bar(y + 25, unit, '#aab2bd', `best peer ${figure(best)}`)
    )
  })
  const height = 50 + rows.length * ROW
  return `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${height}" font-family="sans-serif" fill="#1f2328">
<title>Lock cycles per second</title>
<rect width="${WIDTH}" height="${height}" rx="6" fill="#fff"/>
<text x="${LEFT}" y="30" font-size="16" font-weight="600">Lock cycles per second</text>
${body.join('\n')}
</svg>
`
}
