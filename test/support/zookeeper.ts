import { writeFileSync } from 'node:fs'
import { connect } from 'node:net'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { freePort, launch, scratchFolder, start, stop, until } from './processes.ts'
import { program } from './programs.ts'

/** A real standalone ZooKeeper on a free loopback port. `settings` are extra lines of zoo.cfg. */
export async function startZookeeper(settings = []) {
  const port = await freePort()
  const folder = scratchFolder()
  const config = join(folder, 'zoo.cfg')
  const lines = [
    `dataDir=${folder}`,
    `clientPort=${port}`,
    'clientPortAddress=127.0.0.1',
    'admin.enableServer=false',
    'tickTime=200',
    'maxSessionTimeout=60000',
    'preAllocSize=1024',
  ]
  writeFileSync(config, [...lines, ...settings].join('\n'))
  const server = {
    port,
    folder,
    address: `127.0.0.1:${port}`,
    child: undefined,
    async start() {
      // Without JMX it listens on no other port. The script ends in `exec`, so the child is the server itself.
      const env = { ...process.env, JMXDISABLE: 'true', SERVER_JVMFLAGS: '-XX:TieredStopAtLevel=1' }
      server.child = start(program('zkServer.sh'), ['start-foreground', config], { env })
      await until(`ZooKeeper on port ${port}`, async () => {
        const socket = connect({ port, host: '127.0.0.1', signal: AbortSignal.timeout(1000) })
        socket.write('srvr')
        return (await text(socket)).includes('Mode: standalone')
      })
    },
    /** Kills it. A later `start()` finds its nodes and their sequence numbers. */
    kill: () => stop(server.child),
  }
  return launch(server)
}
