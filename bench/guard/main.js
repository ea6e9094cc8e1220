// node bench/guard/main.js [writes] [mysql-writes] [routes] [signed] [bounded] [memory] [postgres] [mysql] [sqlite] [redis]
import { execFileSync } from 'node:child_process'
import { createGuard, memoryStore } from '../../dist/guard/index.js'
import { formatFences, signerOf } from '../../dist/protocol/fence.js'
import { median, spread } from '../figures.js'

const print = (label, value, unit = '/s') =>
  console.log(`${label.padEnd(48)}${Math.round(value).toLocaleString('en').padStart(10)} ${unit}`)

/** Taken round by round, which cancels the machine's drift. */
const ratios = (rates, baseline) => `ratio ${spread(rates.map((rate, round) => rate / baseline[round]))}`

let serial = 0
/** Scattered, so that new marks land all over an index and not at its end. */
const newName = () => `order:${Math.imul(serial++, 0x9e3779b1) >>> 0}`

function send(guard, resource = newName(), signer = undefined) {
  const fence = {
    resource,
    token: Date.now() * 1000 + 1e6,
    leaseId: `Vq3x9TkA1b2c.${serial}`,
    mode: 'exclusive',
  }
  return guard.run(resource, { 'fencing-token': formatFences([fence], signer) }, () => {})
}

/** Requests per second from 16 callers, on new names, for 300 ms or `most` requests. */
async function rateOf(request, most = 10_000) {
  const [start, first] = [performance.now(), serial]
  const caller = async () => {
    while (performance.now() - start < 300 && serial - first < most) await request()
  }
  await Promise.all(Array.from({ length: 16 }, caller))
  return ((serial - first) * 1000) / (performance.now() - start)
}

/** The rates of each contender over alternating rounds, after one round to warm up. */
async function race(contenders, rounds = 15) {
  const rates = contenders.map(() => [])
  for (let round = 0; round <= rounds; round++) {
    for (const [index, measure] of contenders.entries()) rates[index].push(await measure())
  }
  return rates.map((list) => list.slice(1))
}

/** Two stores of different sizes on one server, so that a busy moment of the machine falls on both. */
async function growth(name) {
  const { STORES } = await import('./stores.js')
  const { open, stop } = await STORES[name]()
  const sizes = [100_000, 1_000_000]
  const contenders = []
  for (const size of sizes) {
    const { store, fill } = open(`marks_${size}`)
    const guard = createGuard({ store })
    const add = fill ?? ((names) => Promise.all(names.map((resource) => send(guard, resource))))
    await send(guard)
    const names = Array.from({ length: size }, newName).sort()
    for (let at = 0; at < size; at += 5000) await add(names.slice(at, at + 5000))
    contenders.push(() => rateOf(() => send(guard), 2000))
  }
  const [small, large] = await race(contenders)
  print(`guard.run, ${name}, 100,000 marks`, median(small))
  print(`guard.run, ${name}, 1,000,000 marks`, median(large), `/s  ${ratios(large, small)}`)
  await stop()
}

async function compareRoutes(label, names, measure = 'rate', unit = '/s') {
  const routes = await (await import('./routes.js')).startRoutes(names)
  const contenders = names.map((name) => () => routes[measure](name))
  // Long enough for the compiler, and for every resource to have a mark.
  for (const measure of [...contenders, ...contenders]) await measure()
  const [bare, guarded] = await race(contenders, 7)
  print(`Express, ${label}, unguarded`, median(bare), unit)
  print(`Express, ${label}, guarded`, median(guarded), `${unit}  ${ratios(guarded, bare)}`)
  await routes.stop()
}

const SECTIONS = {
  writes: async () => (await import('./writes.js')).compareWrites('postgres'),
  'mysql-writes': async () => (await import('./writes.js')).compareWrites('mysql'),
  async bounded() {
    // The peak is that of the whole process, so it gets one without the TypeScript loader or any driver.
    if (process.execArgv.length > 0) {
      return void execFileSync(process.execPath, [import.meta.filename, 'bounded'], { stdio: 'inherit' })
    }
    const guard = createGuard({ store: memoryStore() })
    for (let i = 0; i < 5_000_000; i++) await send(guard)
    print('Peak resident memory after 5,000,000 names', process.resourceUsage().maxRSS / 1024, 'MB')
  },
  async routes() {
    await compareRoutes('memory', ['bare', 'memory'])
    await compareRoutes('one write', ['write', 'guarded write'])
    await compareRoutes('200 that wait 500 ms', ['third party', 'guarded third party'], 'burst', 'ms')
  },
  async signed() {
    const contender = (secret) => {
      const guard = createGuard({ store: memoryStore(), secret })
      const signer = secret && signerOf(secret)
      return () => rateOf(() => send(guard, undefined, signer))
    }
    const [plain, signed] = await race([undefined, 'a secret for the benchmark'].map(contender))
    print('Format and guard.run, unsigned', median(plain))
    print('Sign, format and guard.run', median(signed))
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
