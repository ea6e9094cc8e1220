// One lock and unlock through each interface, on connections that stay open.
import { randomUUID } from 'node:crypto'
import { grpcConnection, jsonConnection } from './wire.js'

export async function fencepost(url, resources) {
  const post = jsonConnection(url)
  return async () => {
    const lease = { id: randomUUID(), resources }
    await post('/v1/acquire', lease)
    if (!(await post('/v1/release', lease)).released) throw new Error('The lease was not held')
  }
}

/** Each client gets its etcd lease once, outside the timing, which spares etcd two writes a cycle. */
export async function etcdGateway(url, resource) {
  const post = jsonConnection(url)
  const lock = { name: btoa(resource), lease: (await post('/v3/lease/grant', { TTL: 600 })).ID }
  return async () => post('/v3/lock/unlock', { key: (await post('/v3/lock/lock', lock)).key })
}

let call
let leases = 0

/** All clients share one connection, as in etcd's own client. */
export async function etcdGrpc(url, resource) {
  call ??= grpcConnection(url)
  // Protocol buffers: 0x08 and 0x10 begin the numbers in fields 1 and 2, and 0x0a the bytes in field 1.
  const lease = ++leases
  await call('/etcdserverpb.Lease/LeaseGrant', Buffer.of(0x08, 127, 0x10, lease))
  const lock = Buffer.of(0x0a, resource.length, ...Buffer.from(resource), 0x10, lease)
  const key = Buffer.from(`${resource}/${lease.toString(16)}`)
  const unlock = Buffer.of(0x0a, key.length, ...key)
  return async () => {
    if (!(await call('/v3lockpb.Lock/Lock', lock)).includes(key)) throw new Error('etcd locked another key')
    await call('/v3lockpb.Lock/Unlock', unlock)
  }
}
