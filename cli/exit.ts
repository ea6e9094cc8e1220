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

export function warn(message: string): void {
  console.error(`fencepost: ${printable(message)}`)
}

/** Says what went wrong in one line, and sets the exit code. */
export function fail(message: string, exitCode: number): void {
  warn(message)
  process.exitCode = exitCode
}

export function report(error: unknown): void {
  const { code = '', message, syscall, address, port, path } = error as Record<string, string | undefined>
  if (syscall === 'listen' && code === 'EADDRINUSE') {
    fail(`Port ${port} on ${address} is in use: choose another with --port`, EXIT.unavailable)
  } else if (syscall?.startsWith('spawn')) {
    if (code === 'ENOENT') fail(`Command not found: ${path}`, EXIT.notFound)
    else fail(`Cannot run ${path ?? 'the command'}: ${code}`, EXIT.cannotRun)
  } else {
    fail(message ?? String(error), EXIT_OF[code] ?? EXIT.failed)
  }
}

/** Names and owners come from other people, and must neither break a line nor steer the terminal. */
export function printable(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  )
}
