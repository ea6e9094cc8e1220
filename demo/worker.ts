// The demo's handle on a worker process. worker-main.ts is the other end.
import { type ChildProcess, fork } from 'node:child_process'
import { extname } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Commands, Instruction, Report } from './worker-main.ts'

const MAIN = new URL(`./worker-main${extname(import.meta.url)}`, import.meta.url)
/** Without SIGSTOP, a pause is only the blocked event loop. */
const CAN_STOP = process.platform !== 'win32'

export class Worker {
  readonly name: string
  readonly pauseKind = CAN_STOP ? 'SIGSTOP' : 'event loop blocked'
  /** The latest metrics of its coordinator, if it has one. */
  metrics: object[] = []
  /** Hears that the worker is frozen. It stays so until `thaw()`. */
  onFrozen: () => void = () => {}
  readonly #child: ChildProcess
  readonly #ended: Promise<void>
  readonly #gone = new AbortController()
  #pending: { resolve(result: never): void; reject(error: Error): void } | undefined

  constructor(name: string, signal: AbortSignal) {
    this.name = `worker ${name}`
    // Only SIGKILL ends a stopped process.
    const child = fork(MAIN, { stdio: ['pipe', 'ignore', 'inherit', 'ipc'], signal, killSignal: 'SIGKILL' })
    const kill = (): void => void child.kill('SIGKILL')
    process.once('exit', kill)
    this.#child = child
    this.#ended = new Promise((resolve) => {
      child.once('close', (code, killedBy) => {
        process.off('exit', kill)
        const error = new Error(`${this.name} ended (${killedBy ?? `exit code ${code}`})`)
        this.#gone.abort(error)
        this.#pending?.reject(error)
        resolve()
      })
    })
    // A write to a worker that has ended fails, and the 'close' above has said why.
    for (const emitter of [child, child.stdin]) emitter?.on('error', () => {})
    child.on('message', (report: Report) => this.#onReport(report))
  }

  /** One call at a time. */
  call<Name extends keyof Commands>(
    command: Name,
    ...args: Parameters<Commands[Name]>
  ): Promise<Awaited<ReturnType<Commands[Name]>>> {
    return this.#send({ command, args })
  }

  /** Resolves once the worker is frozen. */
  freeze(): Promise<void> {
    this.onFrozen = () => this.#pending?.resolve(undefined as never)
    return this.#send('pause')
  }

  thaw(): void {
    if (CAN_STOP) this.#child.kill('SIGCONT')
    this.#child.stdin?.write('.')
  }

  /** A sleep that does not outlast the worker. */
  async idle(ms: number): Promise<void> {
    await sleep(ms, undefined, { signal: this.#gone.signal }).catch(() => {})
  }

  async kill(): Promise<void> {
    this.#child.kill('SIGKILL')
    await this.#ended
  }

  #send(instruction: Instruction): Promise<never> {
    return new Promise((resolve, reject) => {
      this.#gone.signal.throwIfAborted()
      this.#pending = { resolve, reject }
      this.#child.send(instruction)
    })
  }

  #onReport(report: Report): void {
    if (report.type === 'metrics') this.metrics = report.metrics
    if (report.type === 'done') this.#pending?.resolve(report.result as never)
    if (report.type === 'failed') this.#pending?.reject(new Error(`${this.name}: ${report.message}`))
    if (report.type === 'pausing') {
      if (CAN_STOP) this.#child.kill('SIGSTOP')
      this.onFrozen()
    }
  }
}
