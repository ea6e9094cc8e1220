import type { CycleStep } from './errors.ts'

/** A blocked wait, as posted on the wait board. Nodes are "r <resource>", or "t <scope> <resource>" for a turn. */
export interface PostedWait {
  /** The waiter's address. */
  id: string
  /** When it began, by its own clock. Any order will do, as long as all see the same one. */
  since: number
  owner: string
  wants: string
  /** Node and lease id of everything that cannot be released until the wait ends. */
  holds: [node: string, leaseId: string][]
}

export function isOlder(a: PostedWait, b: PostedWait): boolean {
  return a.since === b.since ? a.id < b.id : a.since < b.since
}

export function indexByHold(waits: PostedWait[]): Map<string, PostedWait[]> {
  const holders = new Map<string, PostedWait[]>()
  for (const wait of waits) {
    for (const [node] of wait.holds) {
      const others = holders.get(node)
      if (others) others.push(wait)
      else holders.set(node, [wait])
    }
  }
  return holders
}

/**
 * The shortest cycle in which `victim` is the youngest wait, so that each cycle has exactly one victim.
 * Modes do not matter: a reader blocked by readers is behind a writer, which waits for all of them.
 */
export function cycleOf(victim: PostedWait, holders: Map<string, PostedWait[]>): PostedWait[] | undefined {
  const cameFrom = new Map<PostedWait, PostedWait | undefined>([[victim, undefined]])
  const visited = new Set<string>()
  for (const wait of cameFrom.keys()) {
    if (visited.has(wait.wants)) continue
    visited.add(wait.wants)
    if (victim.holds.some(([node]) => node === wait.wants)) {
      const cycle: PostedWait[] = []
      for (let step: PostedWait | undefined = wait; step; step = cameFrom.get(step)) cycle.push(step)
      return cycle.reverse()
    }
    for (const holder of holders.get(wait.wants) ?? []) {
      if (isOlder(holder, victim) && !cameFrom.has(holder)) cameFrom.set(holder, wait)
    }
  }
  return undefined
}

export function describeCycle(cycle: PostedWait[]): CycleStep[] {
  const resourceOf = (node: string): string => node.replace(/^(r|t \S+) /, '')
  return cycle.map((wait, i) => ({
    owner: wait.owner,
    holds: resourceOf((cycle.at(i - 1) as PostedWait).wants),
    waitsFor: resourceOf(wait.wants),
  }))
}
