import { execFile } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'

/** Calls a module's export in a fresh process, and returns its result. It runs under `nice`, because Redis's slow log
 * also counts the time for which another process has taken its core. */
export async function inFreshProcess(module, name, ...args) {
  const source = `const result = await (await import(${JSON.stringify(module)}))[${JSON.stringify(name)}](...${JSON.stringify(args)})
    process.stdout.write(JSON.stringify(result), () => process.exit())`
  const options = { cwd: fileURLToPath(new URL('.', import.meta.url)), timeout: 120_000 }
  const flags = ['--expose-gc', '--input-type=module', '--eval', source]
  return JSON.parse(
    (await promisify(execFile)('nice', ['-n', '19', process.execPath, ...flags], options)).stdout,
  )
}
