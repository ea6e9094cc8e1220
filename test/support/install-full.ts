import { setup as installQuick } from './install-quick.ts'
import { program } from './programs.ts'

export function setup() {
  installQuick()
  for (const name of ['openssl', 'mariadbd', 'etcd', 'zkServer.sh', 'prometheus', 'faketime', 'chromium']) {
    program(name)
  }
}
