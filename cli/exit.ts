import { warn } from './output.ts'

/** Exit codes, from sysexits.h where it has one. */
export const EXIT = {
  failed: 1,
  usage: 64,
  unavailable: 69,
  busy: 75,
  lost: 76,
  cannotRun: 126,
  notFound: 127,
}

const EXIT_OF: Record<string, number> = {
  INVALID_ARGUMENT: EXIT.usage,
  UNAVAILABLE: EXIT.unavailable,
  LOCK_TIMEOUT: EXIT.busy,
  QUEUE_FULL: EXIT.busy,
  LEASE_LOST: EXIT.lost,
}

/** Says what went wrong in one line, and sets the exit code. */
export function fail(message: string, exitCode: number): void {
  warn(message)
  process.exitCode = exitCode
}

export function report(error: unknown): void {
  const { code = '', message, syscall, address, port, path } = error as Record<string, string | undefined>
  if (syscall === 'listen') {
    const reason = code === 'EADDRINUSE' ? 'it is in use. Choose another with --port' : message
    fail(`Cannot listen on port ${port} of ${address}: ${reason}`, EXIT.unavailable)
  } else if (syscall?.startsWith('spawn')) {
    const advice = path?.includes(' ') ? ". For a line of shell, use: -- sh -c '…'" : ''
    if (code === 'ENOENT') fail(`Command not found: ${path}${advice}`, EXIT.notFound)
    else if (code === 'EACCES') fail(`Cannot run ${path}: it is not executable`, EXIT.cannotRun)
    else fail(`Cannot run ${path ?? 'the command'}: ${code}`, EXIT.cannotRun)
  } else {
    fail(message ?? String(error), EXIT_OF[code] ?? EXIT.failed)
  }
}
