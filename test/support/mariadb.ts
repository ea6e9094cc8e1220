import { execFileSync } from 'node:child_process'
import { userInfo } from 'node:os'
import { join } from 'node:path'
import mysql from 'mysql2/promise'
import { freePort, launch, scratchFolder, start, stop, until } from './processes.ts'
import { program } from './programs.ts'

/** A real MariaDB on a free loopback port, with an empty database `test`. `args` are extra settings. */
export async function startMariadb(args = []) {
  const port = await freePort()
  const folder = scratchFolder()
  const mariadbd = program('mariadbd')
  const common = [
    '--no-defaults',
    `--datadir=${folder}`,
    `--user=${userInfo().username}`,
    '--innodb-log-file-size=16M',
  ]
  execFileSync('mariadb-install-db', [...common, '--auth-root-authentication-method=normal'], {
    stdio: 'pipe',
  })

  const settings = [`--port=${port}`, '--bind-address=127.0.0.1', `--socket=${join(folder, 'socket')}`]
  const server = {
    port,
    folder,
    url: `mysql://root@127.0.0.1:${port}/test`,
    child: undefined,
    /** Runs SQL on a connection of its own, and gives the rows. */
    async query(sql, values) {
      const connection = await mysql.createConnection(server.url)
      const [rows] = await connection.query(sql, values).finally(() => connection.end())
      return rows
    },
    async start() {
      // Commits reach the operating system, which is enough to survive a kill.
      server.child = start(mariadbd, [...common, ...settings, '--innodb-flush-log-at-trx-commit=2', ...args])
      await until(`MariaDB on port ${port}`, () => server.query('SELECT 1'))
    },
    /** Kills it. A later `start()` recovers what was committed. */
    kill: () => stop(server.child),
  }
  return launch(server)
}
