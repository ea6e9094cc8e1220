import { program } from './programs.ts'

export function setup() {
  for (const name of ['redis-server', 'initdb', 'python3', 'curl']) program(name)
}
