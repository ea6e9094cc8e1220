import { execFileSync } from 'node:child_process'
import { join } from 'node:path'
import { scratchFolder } from './processes.ts'
import { program } from './programs.ts'

/** A self-signed certificate for 127.0.0.1, and the settings for a Redis that shows it and asks for it. */
export function makeCertificate() {
  const folder = scratchFolder()
  const [cert, key] = [join(folder, 'cert.pem'), join(folder, 'key.pem')]
  const request = 'req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -days 2 -subj /CN=test'
  const rest = ['-addext', 'subjectAltName=IP:127.0.0.1', '-out', cert, '-keyout', key]
  execFileSync(program('openssl'), [...request.split(' '), ...rest], { stdio: 'pipe' })
  return { cert, key, settings: { 'tls-cert-file': cert, 'tls-key-file': key, 'tls-ca-cert-file': cert } }
}
