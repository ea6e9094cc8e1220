import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { createCoordinator } from '../../coordinator/index.ts'
import { parseFences, signedPart, signerOf } from '../../protocol/fence.ts'
import { sleep } from '../coordinator/helpers.ts'
import { scratchFolder } from '../support/processes.ts'
import { startRedis } from '../support/redis.ts'
import { startRelay } from '../support/relay.ts'
import { launch } from './support.ts'

let redis
let locks
beforeAll(async () => {
  redis = await startRedis()
  locks = createCoordinator({ redis: redis.url })
})
afterAll(async () => {
  await locks.close({ timeoutMs: 0 })
  await redis.stop()
})

const run = (args, env, ...rest) => launch(['run', ...args], { REDIS_URL: redis.url, ...env }, ...rest)
const sh = (script) => ['--', 'sh', '-c', script]
/** Both processes keep the output open for longer than a test may take, unless they are ended. */
const FAMILY = 'sleep 100 & echo ready; wait'

test('the command gets its arguments, input and a signed fence, and its exit code is passed on', async () => {
  const secret = 'a secret of some length'
  const script =
    'printf "%s\\n" "$FENCEPOST_FENCE" "$FENCEPOST_TOKEN" "$FENCEPOST_RESOURCE" "$@"; cat; exit 3'
  const args = ['a job', ...sh(script), 'sh', '--wait', '--version', '$HOME *']
  const { code, stdout, stderr } = await run(args, { FENCEPOST_SECRET: secret }, 'input').ended
  const [header, ...rest] = stdout.split('\n')
  const [fence] = parseFences(header)
  expect(fence.signature).toBe(signerOf(secret)(signedPart(fence)))
  expect(rest).toEqual([String(fence.token), 'a job', '--wait', '--version', '$HOME *', 'input'])
  expect([code, stderr]).toEqual([3, ''])
  expect(await locks.inspect('a job')).toBeNull()
})

test('a busy lock gives 75 at once, unless told to wait', async () => {
  const lease = await locks.acquire('busy', { owner: 'host-2' })
  const waiting = run(['busy', '--wait', 'forever', ...sh('echo ran')])
  const [loud, quiet] = await Promise.all(
    [[], ['-q']].map((flags) => run(['busy', ...flags, ...sh('echo ran')]).ended),
  )
  expect(loud).toEqual({ code: 75, stdout: '', stderr: expect.stringContaining('host-2 holds it') })
  expect(quiet).toEqual({ code: 75, stdout: '', stderr: '' })
  await expect.poll(async () => (await locks.inspect('busy')).waiterCount).toBe(1)
  await lease.release()
  expect(await waiting.ended).toMatchObject({ code: 0, stdout: 'ran\n' })
})

test('--weight takes several of the permits', async () => {
  await locks.acquire('pool', { permits: 3 })
  const take = async (weight) =>
    (await run(['pool', '--permits', '3', '--weight', weight, '--', 'true']).ended).code
  expect([await take('2'), await take('3')]).toEqual([0, 75])
})

test('of four hosts with --hold-at-least one runs the job, and none lingers', async () => {
  const hosts = [1, 2, 3, 4].map(() => run(['nightly', '--hold-at-least', '1h', '--', 'true']).ended)
  expect((await Promise.all(hosts)).map(({ code }) => code).sort()).toEqual([0, 75, 75, 75])
  const [{ ageMs, remainingMs, limited }] = (await locks.inspect('nightly')).holders
  expect(Math.abs(ageMs + remainingMs - 3_600_000)).toBeLessThan(5000)
  expect(limited).toBe(false)
})

test('what is left of --hold-at-least does not count as a long hold, even with --max-hold', async () => {
  await run(['rest', '--hold-at-least', '5m', '--max-hold', '2h', '--', 'true']).ended
  expect((await locks.inspect('rest')).holders).toMatchObject([{ limited: false }])
})

test('the lease is renewed past its TTL, and released once --hold-at-least is over', async () => {
  const { code } = await run(['long', '--ttl', '1500ms', '--hold-at-least', '1s', '--', 'sleep', '2']).ended
  expect(code).toBe(0)
  expect(await locks.inspect('long')).toBeNull()
})

test('a signal reaches the whole group, and the lock is released afterwards', async () => {
  const job = run(['signalled', ...sh(FAMILY)])
  await job.printed(/ready/)
  job.child.kill('SIGTERM')
  expect((await job.ended).code).toBe(143)
  expect(await locks.inspect('signalled')).toBeNull()
})

test.for([
  ['a worker', ''],
  ['a worker in a process group of its own', 'timeout 60'],
])('after SIGTERM has ended the shell, the lock is held until %s has finished', async ([, wrapper]) => {
  const go = join(scratchFolder(), 'go')
  const worker = `trap 'echo stopping' TERM; echo ready; until [ -e ${go} ]; do sleep 0.05; done; echo done`
  const job = run(['draining', ...sh(`${wrapper} sh -c "${worker}" 2>/dev/null & wait`)])
  await job.printed(/ready/)
  job.child.kill('SIGTERM')
  await job.printed(/stopping/)
  await sleep(300)
  expect(await locks.tryAcquire('draining')).toBeNull()
  writeFileSync(go, '')
  expect(await job.ended).toMatchObject({ code: 143, stdout: expect.stringMatching(/done\n$/) })
  expect(await locks.inspect('draining')).toBeNull()
})

test('a zombie that nobody reaps does not keep the lock', async () => {
  // As process 1 of a container does, this parent adopts orphans and never waits for them.
  const adopt = 'import ctypes, os, sys; ctypes.CDLL(None).prctl(36, 1); os.execvp(sys.argv[1], sys.argv[1:])'
  const job = run(['zombie', ...sh('sleep 0.1 & exit 3')], {}, '', ['python3', '-c', adopt])
  expect((await job.ended).code).toBe(3)
})

test('under nohup, a hang-up ends neither the wait nor the command', async () => {
  const lease = await locks.acquire('nohup')
  const job = run(['nohup', '--wait', '1m', ...sh('echo ready; sleep 0.5; echo done')], {}, '', ['nohup'])
  await expect.poll(async () => (await locks.inspect('nohup')).waiterCount).toBe(1)
  job.child.kill('SIGHUP')
  await lease.release()
  await job.printed(/ready/)
  job.child.kill('SIGHUP')
  expect(await job.ended).toMatchObject({ code: 0, stdout: 'ready\ndone\n' })
})

test('a hang-up is passed on from a terminal, or when that is asked for', async () => {
  const openTerminal = 'master, slave = os.openpty(); os.set_inheritable(master, True); os.dup2(slave, 2)'
  const inTerminal = [
    'python3',
    '-c',
    `import os, sys; ${openTerminal}; os.execvp(sys.argv[1], sys.argv[1:])`,
  ]
  for (const [flags, wrapper] of [
    [['--forward-hup'], []],
    [[], inTerminal],
  ]) {
    const job = run(['hup', ...flags, ...sh(FAMILY)], {}, '', wrapper)
    await job.printed(/ready/)
    job.child.kill('SIGHUP')
    expect((await job.ended).code).toBe(129)
  }
})

test("the command gets its caller's other descriptors, and none of Node's that it could write to", async () => {
  const file = join(scratchFolder(), 'log')
  const caller = ['sh', '-c', `echo piped | "$@" 3>${file} 5<&0 7>&1 </dev/null`, 'sh']
  const script =
    'echo logged >&3; cat <&5 >&7; for n in 4 6 8 9; do (true >&$n) 2>/dev/null && echo $n; done; true'
  expect(await run(['fds', ...sh(script)], {}, '', caller).ended).toMatchObject({
    code: 0,
    stdout: 'piped\n',
  })
  expect(readFileSync(file, 'utf8')).toBe('logged\n')
})

test('a revoked lease ends the group, even one that ignores SIGTERM', async () => {
  const job = run(['revoked', '--kill-after', '200ms', ...sh(`trap '' TERM; ${FAMILY}`)])
  await job.printed(/ready/)
  const [{ token }] = (await locks.inspect('revoked')).holders
  await locks.revoke('revoked', { token, reason: 'stuck', by: 'on call' })
  expect(await job.ended).toMatchObject({
    code: 76,
    stderr: expect.stringContaining('on call revoked it: stuck'),
  })
})

test('when Redis goes silent, the command gets SIGTERM', async () => {
  const relay = await startRelay(redis.port)
  const args = ['silent', '--ttl', '1s', '--kill-after', '1s', ...sh(`trap 'echo ending' TERM; ${FAMILY}`)]
  const job = run(args, { REDIS_URL: `redis://127.0.0.1:${relay.port}` })
  await job.printed(/ready/)
  relay.silent = true
  expect(await job.ended).toMatchObject({ code: 76, stdout: 'ready\nending\n' })
  await relay.stop()
})

test('the command does not outlive a fencepost that is killed', async () => {
  const job = run(['orphan', ...sh(`sleep 0.2; ${FAMILY}`)])
  await job.printed(/ready/)
  job.child.kill('SIGKILL')
  expect((await job.ended).code).toBeNull()
})

test.each([
  [127, 'no-such-program'],
  [126, import.meta.dirname],
])('a command that cannot start gives %i, and keeps no lock', async (code, file) => {
  expect(await run(['typo', '--hold-at-least', '1h', '--', file]).ended).toMatchObject({
    code,
    stderr: expect.stringContaining(file),
  })
  expect(await locks.inspect('typo')).toBeNull()
})
