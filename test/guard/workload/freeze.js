// Lets the test freeze a process at the worst moment, which a signal from outside would mostly miss.
let isAsked = false
process.on('message', () => {
  isAsked = true
})

/** True if it froze, and has been resumed. */
export function freezeIfAsked() {
  if (!isAsked) return false
  isAsked = false
  console.log('frozen')
  process.kill(process.pid, 'SIGSTOP')
  console.log('resumed')
  return true
}
