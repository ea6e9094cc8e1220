// node bench/guard/main.js [routes] [signed] [bounded] [memory] [postgres] [mysql] [sqlite] [redis]
import { createGuard, memoryStore } from '../../dist/guard/index.js'
import { formatFences } from '../../dist/protocol/fence.js'

const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1]
const print = (label, value, unit = '/s') =>
  console.log(`${label.padEnd(48)}${Math.round(value).toLocaleString('en').padStart(10)} ${unit}`)

let serial = 0
function send(guard, resource = `order:${serial}`, secret = undefined) {
  const fence = {
    resource,
    token: Date.now() * 1000 + 1e6,
    leaseId: `Vq3x9TkA1b2c.${serial++}`,
    mode: 'exclusive',
  }
  return guard.run(resource, { 'fencing-token': formatFences([fence], secret) }, () => {})
}

/** Requests per second from 16 callers, on new names. */
async function rateOf(request) {
  const [start, first] = [performance.now(), serial]
  const caller = async () => {
    while (performance.now() - start < 300 && serial - first < 10_000) await request()
  }
  await Promise.all(Array.from({ length: 16 }, caller))
  return ((serial - first) * 1000) / (performance.now() - start)
}

/** The median rate of each contender over alternating rounds, after one round to warm up. */
async function race(contenders, rounds = 5) {
  const rates = contenders.map(() => [])
  for (let round = 0; round <= rounds; round++) {
    for (const [index, measure] of contenders.entries()) rates[index].push(await measure())
  }
  return rates.map((list) => median(list.slice(1)))
}

async function growth(name) {
  const { STORES } = await import('./stores.js')
  const { store, fill, stop } = await STORES[name]()
  const guard = createGuard({ store })
  const add = fill ?? ((names) => Promise.all(names.map((resource) => send(guard, resource))))
  await send(guard)
  let marks = 0
  for (const size of [100_000, 1_000_000]) {
    while (marks < size) await add(Array.from({ length: 5000 }, () => `old:${marks++}`))
    const [rate] = await race([() => rateOf(() => send(guard))], 3)
    print(`guard.run, ${name}, ${size.toLocaleString('en')} marks`, rate)
  }
  await stop()
}

const SECTIONS = {
  // First, and before any driver is loaded, because the peak is that of the whole process.
  async bounded() {
    const guard = createGuard({ store: memoryStore() })
    for (let i = 0; i < 5_000_000; i++) await send(guard)
    print('Peak resident memory after 5,000,000 names', process.resourceUsage().maxRSS / 1024, 'MB')
  },
  async routes() {
    const { startRoutes } = await import('./routes.js')
    const routes = await startRoutes()
    for (const names of [
      ['bare', 'memory'],
      ['transaction', 'postgres'],
    ]) {
      const [bare, guarded] = await race(names.map((name) => () => routes.rate(name)))
      print(`Express, ${names[0]}`, bare)
      print(`Express, guarded on ${names[1]}`, guarded, `/s  ${(guarded / bare).toFixed(2)}x`)
    }
    await routes.stop()
  },
  async signed() {
    const contender = (secret) => {
      const guard = createGuard({ store: memoryStore(), secret })
      return () => rateOf(() => send(guard, undefined, secret))
    }
    const [plain, signed] = await race([undefined, 'a secret for the benchmark'].map(contender))
    print('Format and guard.run, unsigned', plain)
    print('Sign, format and guard.run', signed)
  },
  ...Object.fromEntries(
    ['memory', 'postgres', 'mysql', 'sqlite', 'redis'].map((name) => [name, () => growth(name)]),
  ),
}

for (const name of process.argv.length > 2 ? process.argv.slice(2) : Object.keys(SECTIONS)) {
  if (!SECTIONS[name])
    throw new Error(`No section "${name}". The sections are: ${Object.keys(SECTIONS).join(', ')}`)
  await SECTIONS[name]()
}
