import { closeSync, fdatasyncSync, openSync, writeSync } from 'node:fs'
import { join } from 'node:path'
import { median } from '../figures.js'
import { etcdGateway, etcdGrpc, fencepost } from './clients.js'
import { startEtcd, startServe } from './support.js'
import { hangUp } from './wire.js'

const CLIENTS = [1, 64]
const ROUNDS = 11
const WARM_UP_MS = 4000
const ROUND_MS = 1000

async function rate(loops, forMs) {
  const startedAt = performance.now()
  let count = 0
  await Promise.all(
    loops.map(async (cycle) => {
      for (; performance.now() - startedAt < forMs; count++) await cycle()
    }),
  )
  return (count * 1000) / (performance.now() - startedAt)
}

/** What a sync costs decides etcd's rate with one client, and differs a hundredfold between disks. */
function syncMs(folder) {
  const file = openSync(join(folder, 'sync'), 'w')
  const times = Array.from({ length: 101 }, () => {
    const startedAt = performance.now()
    writeSync(file, 'entry', 0)
    fdatasyncSync(file)
    return performance.now() - startedAt
  })
  closeSync(file)
  return median(times).toFixed(2)
}

export async function cycles(redis) {
  const [service, etcd] = await Promise.all([startServe(redis), startEtcd()])
  const contenders = [
    { name: 'fencepost', connect: fencepost, url: service.url },
    { name: 'etcd, gRPC', connect: etcdGrpc, url: etcd.url },
    { name: 'etcd, JSON gateway', connect: etcdGateway, url: etcd.url },
  ].map((contender, n) => ({ ...contender, n }))

  for (const each of contenders) {
    const names = Array.from({ length: Math.max(...CLIENTS) }, (_, i) => `stock:${each.n}:${i}`)
    each.loops = await Promise.all(names.map((name) => each.connect(each.url, name)))
    await rate(each.loops, WARM_UP_MS)
  }
  const table = {}
  for (const clients of CLIENTS) {
    const rounds = contenders.map(() => [])
    for (let round = 0; round < ROUNDS; round++) {
      for (const { loops, n } of contenders) rounds[n].push(await rate(loops.slice(0, clients), ROUND_MS))
    }
    const rates = rounds.map(median)
    table[clients === 1 ? '1 client' : `${clients} clients`] = {
      ...Object.fromEntries(contenders.map(({ name, n }) => [name, Math.round(rates[n])])),
      'times the better etcd': Number((rates[0] / Math.max(...rates.slice(1))).toFixed(2)),
    }
  }
  hangUp()
  await Promise.all([service.stop(), etcd.stop()])

  console.log(`\nLock cycles per second, each client on its own name, median of ${ROUNDS} rounds`)
  console.table(table)
  console.log(
    `etcd (one member) syncs each write to disk, which takes ${syncMs(redis.folder)} ms here. Redis does not.`,
  )
}
