import { freePort, launch, scratchFolder, start, stop, until } from './processes.ts'
import { program } from './programs.ts'

/** A real etcd of one member on free loopback ports. `args` are extra settings. */
export async function startEtcd(args = []) {
  const port = await freePort()
  const url = `http://127.0.0.1:${port}`
  const peerUrl = `http://127.0.0.1:${await freePort()}`
  const folder = scratchFolder()
  const settings = [
    `--data-dir=${folder}`,
    `--listen-client-urls=${url}`,
    `--advertise-client-urls=${url}`,
    `--listen-peer-urls=${peerUrl}`,
    `--initial-advertise-peer-urls=${peerUrl}`,
    `--initial-cluster=default=${peerUrl}`,
  ]
  const server = {
    port,
    folder,
    url,
    child: undefined,
    async start() {
      server.child = start(program('etcd'), [...settings, ...args])
      await until(`etcd on port ${port}`, async () => {
        const response = await fetch(`${url}/health`)
        return (await response.json()).health === 'true'
      })
    },
    /** Kills it. A later `start()` finds its keys and its revision. */
    kill: () => stop(server.child),
  }
  return launch(server)
}
