// A lock on each outside issuer, by its own recipe. `connect` opens a session through a port, `lock` gives
// the token as the issuer spells it, and a session ends when the issuer stops hearing from it.
import { once } from 'node:events'
import { promisify } from 'node:util'
import { Etcd3 } from 'etcd3'
import zookeeper from 'node-zookeeper-client'
import { startEtcd } from '../../support/etcd.ts'
import { until } from '../../support/processes.ts'
import { startZookeeper } from '../../support/zookeeper.ts'

const SESSION_S = 2

/** The token is the revision that created the holder's key. The oldest key under the prefix holds. */
async function connectEtcd(port) {
  const client = new Etcd3({ hosts: `http://127.0.0.1:${port}` })
  const lease = client.lease(SESSION_S).on('lost', () => {})
  const id = await lease.grant()
  return {
    async lock(name) {
      const key = `/locks/${name}/${id}`
      const { header } = await lease.put(key).value('')
      await until('the lock', async () => {
        const [first] = await client.getAll().prefix(`/locks/${name}/`).sort('Create', 'Ascend').keys()
        return first === key
      })
      return { token: header.revision, release: () => client.delete().key(key).exec() }
    },
    close() {
      lease.release()
      client.close()
    },
  }
}

/** The token is the ten digits that ZooKeeper appends to an ephemeral node. The lowest holds. */
async function connectZookeeper(port) {
  const client = zookeeper.createClient(`127.0.0.1:${port}`, { sessionTimeout: SESSION_S * 1000 })
  const call = (method, ...args) => promisify(client[method]).call(client, ...args)
  client.connect()
  await once(client, 'connected')
  return {
    async lock(name) {
      await call('mkdirp', `/locks/${name}`)
      const node = await call('create', `/locks/${name}/n-`, zookeeper.CreateMode.EPHEMERAL_SEQUENTIAL)
      await until('the lock', async () =>
        node.endsWith((await call('getChildren', `/locks/${name}`)).sort()[0]),
      )
      return { token: node.slice(-10), release: () => call('remove', node) }
    },
    close: () => client.close(),
  }
}

export const ISSUERS = {
  etcd: { start: startEtcd, connect: connectEtcd },
  ZooKeeper: { start: startZookeeper, connect: connectZookeeper },
}
