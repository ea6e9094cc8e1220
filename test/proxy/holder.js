// Reads under a lease, freezes itself just before its write, and says what became of the write.
import { writeSync } from 'node:fs'
import { createCoordinator } from '../../dist/coordinator/index.js'

const [redis, origin] = process.argv.slice(2)
const url = `${origin}/stock/frozen`
const locks = createCoordinator({ redis })
const lease = await locks.acquire('stock:frozen', { ttlMs: 1000 })
const { value } = await (await fetch(url, { headers: lease.headers() })).json()
writeSync(1, 'read\n')
process.kill(process.pid, 'SIGSTOP')

// Plain fetch stands for a request that was past every check on this side when the pause came.
const response = await fetch(url, { method: 'PUT', headers: lease.headers(), body: String(value - 100) })
writeSync(1, `${response.status} ${response.headers.get('Fencing-Error')}\n`)
await locks.close()
