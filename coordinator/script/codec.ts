// Every string that goes to the lock script or comes from it. Each request here is a verb in lua/, which says what
// it does. Names, owners and reasons travel percent-encoded, so that every value is one word.

import type { Mode } from '../../protocol/fence.ts'
import { decodeWord, encodeWord } from '../../protocol/resource.ts'
import { wallClock } from '../../protocol/time.ts'
import type { Obstacle } from '../errors.ts'

const NONE = '-'

/** What a request is about: a resource, as its field in the hash, and a lease id. */
export interface Target {
  readonly field: string
  readonly id: string
}

export function targetOf(resource?: string, id = NONE): Target {
  return { field: resource === undefined ? NONE : `r:${encodeWord(resource)}`, id }
}

export interface Request<Reply> {
  readonly text: string
  readonly decode: (line: string) => Reply
  /** For batching: a grant may wait for replicas, a renewal is in no hurry, and a bulk reply may be large. */
  readonly traffic?: 'grant' | 'renewal' | 'bulk'
}

/** `caller` is "<coordinator id> <pace>", as in lua/presence.lua. */
export function encodeBatch(
  highestToken: number,
  calls: { target: Target; request: Request<unknown> }[],
  caller = '? 0 0',
) {
  let [fields, ids, requests, previous] = ['', '', '', '']
  for (const { target, request } of calls) {
    fields += `${target.field}\0`
    ids += `${target.id}\0`
    requests += request.text === previous ? '\0' : `${request.text}\0`
    previous = request.text
  }
  return `${highestToken}\0${wallClock.now()}\0${caller}\0${calls.length}\0${fields}${ids}${requests}`
}

export function decodeBatch(reply: string, count: number) {
  const lines = reply.split('\n')
  const audited = lines.splice(count + 1).map(decodeAuditEntry)
  return { wasHealed: lines.shift() === 'healed', lines, audited }
}

/** 'missed' comes from the engine and not the script: any of the others may have been lost. */
export type Notice =
  | { type: 'ready' | 'missed' }
  | { type: 'expired'; token: number }
  | { type: 'next'; dueMs: number; heldMs: number }
  | { type: 'granted'; token: number; claim: number }
  | { type: 'revoked'; by: string; reason: string }

export function decodeNotice(text: string): { address: string; notice: Notice } {
  const [address, type, first, second] = text.split(' ')
  if (type === 'next')
    return { address, notice: { type, dueMs: Number(first), heldMs: Number(second ?? Infinity) } }
  if (type === 'expired') return { address, notice: { type, token: Number(first) } }
  if (type === 'granted') return { address, notice: { type, token: Number(first), claim: Number(second) } }
  if (type === 'revoked')
    return { address, notice: { type, by: decodeWord(first), reason: decodeWord(second) } }
  return { address, notice: { type } as Notice }
}

// Leases: lua/operations.lua

export interface Kind {
  readonly mode: Mode
  readonly permits: number | undefined
  readonly weight: number
}

/** What Redis stores of a lease's options. */
export interface Terms extends Kind {
  readonly ttlMs: number
  readonly maxHoldMs: number
  readonly owner: string
}

export function encodeKind({ mode, permits, weight }: Kind): string {
  return weight > 1 ? `${permits}+${weight - 1}` : `${permits ?? mode}`
}

export function decodeKind(word: string): Kind {
  if (word === 'exclusive' || word === 'shared') return { mode: word, permits: undefined, weight: 1 }
  const [permits, extra = 0] = word.split('+').map(Number)
  return { mode: 'exclusive', permits: permits || undefined, weight: 1 + extra }
}

function encodeTerms(terms: Terms, via: string): string {
  const maxHoldMs = terms.maxHoldMs === Infinity ? 0 : terms.maxHoldMs
  return `${encodeKind(terms)} ${terms.ttlMs} ${maxHoldMs} ${via} ${encodeWord(terms.owner)}`
}

export interface Queued {
  type: 'queued'
  holder: Obstacle
  pollMs: number
  waiters: number
  /** The lease id just ahead, and when the waiter first arrived. */
  ahead: string
  since: string
  /** Names its standing claim; 0 for none. */
  claim: number
  epoch: string
}

export type AcquireReply =
  | { type: 'granted'; token: number; leftMs: number | undefined }
  | Queued
  | { type: 'busy' | 'full'; holder: Obstacle }
  | { type: 'mismatch'; found: Kind }
  | { type: 'again' | 'gone' }

function decodeAcquire(line: string): AcquireReply {
  if (line[0] <= '9') return { type: 'granted', token: Number(line), leftMs: undefined }
  const [type, first, second, pollMs, waiters, ahead, since, claim, epoch] = line.split(' ')
  if (type === 'again' || type === 'gone') return { type }
  if (type === 'resumed') return { type: 'granted', token: Number(first), leftMs: Number(second) }
  if (type === 'mismatch') return { type, found: decodeKind(first) }
  const holder = { token: Number(first), owner: decodeWord(second) }
  if (type === 'busy' || type === 'full') return { type, holder }
  return {
    type: 'queued',
    holder,
    pollMs: Number(pollMs),
    waiters: Number(waiters),
    ahead,
    since,
    claim: Number(claim),
    epoch,
  }
}

/** Most calls in a row have the same terms, and then share one request. */
let latest: { terms: Terms; maxWaiters: number; via: string; request: Request<AcquireReply> } | undefined

/** With `maxWaiters` 0 it does not queue. `via` is the address for notices, if that is not the lease id. */
export function acquire(terms: Terms, maxWaiters: number, via = NONE): Request<AcquireReply> {
  if (latest?.terms !== terms || latest.maxWaiters !== maxWaiters || latest.via !== via) {
    const text = `acquire ${maxWaiters} ${encodeTerms(terms, via)}`
    latest = { terms, maxWaiters, via, request: { text, decode: decodeAcquire, traffic: 'grant' } }
  }
  return latest.request
}

/** A standing claim, and failing that, an offer that stands for `slowMs`. */
export interface Wish {
  claims: boolean
  slowMs: number | undefined
}

/** An acquire from a waiter that was queued before. `ownAhead` is the nearest of this coordinator's waiters ahead. */
export function askAgain(
  first: Request<AcquireReply>,
  { since, ahead }: Queued,
  { claims, slowMs }: Wish,
  ownAhead = NONE,
): Request<AcquireReply> {
  const wish = `${claims ? 'claim' : NONE} ${slowMs ?? NONE}`
  return { ...first, text: `wait ${wish} ${since} ${ahead} ${ownAhead} ${first.text}` }
}

/** Replies the coordinator's epoch. */
export const BEAT: Request<string> = { text: 'beat', decode: (line) => line, traffic: 'renewal' }

export function resume(oldId: string, terms: Terms): Request<AcquireReply> {
  return { text: `resume ${oldId} ${encodeTerms(terms, NONE)}`, decode: decodeAcquire, traffic: 'grant' }
}

/** The TTL that starts again, or why none does. */
export type RenewReply = number | 'gone' | 'hold-limit'

const decodeRenew = (line: string): RenewReply => Number(line) || (line as RenewReply)
export const RENEW: Request<RenewReply> = { text: 'renew', decode: decodeRenew, traffic: 'renewal' }
export const RENEW_WITHIN_LIMIT: Request<RenewReply> = { text: 'renew limited', decode: decodeRenew }

const isNotGone = (line: string): boolean => line !== 'gone'

/** The three ways to end an entry. Each replies whether it was there. */
export const release = (via: string): Request<boolean> => ({ text: `release ${via}`, decode: isNotGone })
export const keep = (ms: number) => ({ text: `keep ${Math.ceil(ms)}`, decode: isNotGone })
export const handBack = (oldId: string) => ({ text: `handback ${oldId}`, decode: isNotGone })

/** The script must know a holder's first release from any that may have run before, and granted a claim. */
export const RELEASE: Request<boolean> = { text: 'release', decode: isNotGone }
export const RELEASE_AGAIN = release(NONE)

/** Replies how many ms the entry lasted, if it was there. */
export const RELEASE_TIMED: Request<number | undefined> = {
  text: `release ${NONE}`,
  decode: (line) => (isNotGone(line) ? Number(line.split(' ')[1]) : undefined),
}

// Operating: lua/inspection.lua, lua/audit.lua and lua/wait-board.lua

export type StoredLock = ReturnType<typeof decodeLock>

/** An entry that has expired, and has yet to be cleared away, has no time remaining. */
function decodeEntry(text: string, now: number) {
  const [id, state, deadline, token, since, kind, ttlMs, maxHoldMs, via, owner] = text.split(' ')
  const { mode, permits, weight } = decodeKind(kind)
  return {
    id,
    via,
    isWaiting: state === 'waiting',
    token: Number(token),
    ageMs: now - Number(since),
    remainingMs: Number(deadline) - now,
    ttlMs: Number(ttlMs),
    maxHoldMs: Number(maxHoldMs) || Infinity,
    owner: decodeWord(owner),
    mode,
    permits,
    weight,
  }
}

/** One match costs less than two splits, which shows in a listing of 100,000 locks. */
function decodeLock(text: string, now: number) {
  const [, name, holders, waiters, rest] = /^(\S*) (\d+) (\d+),?(.*)/.exec(text) as string[]
  const entries = (rest.includes(',') ? rest.split(',') : rest ? [rest] : []).map((entry) =>
    decodeEntry(entry, now),
  )
  return { resource: decodeWord(name), holderCount: Number(holders), waiterCount: Number(waiters), entries }
}

export const INSPECT: Request<StoredLock> = {
  text: 'inspect',
  decode(line) {
    const [now, lock] = line.split('|')
    return decodeLock(lock, Number(now))
  },
}

/** The locks are decoded on demand, so that the next page can be asked for first. */
export function list(cursor: string): Request<{ cursor: string; size: number; locks(): StoredLock[] }> {
  const decode = (line: string) => {
    const [next, now, ...page] = line.split('|')
    return { cursor: next, size: page.length, locks: () => page.map((lock) => decodeLock(lock, Number(now))) }
  }
  return { text: `list ${cursor}`, decode, traffic: 'bulk' }
}

export function revoke(token: number, by: string, reason: string): Request<boolean> {
  return { text: `revoke ${token} ${encodeWord(by)} ${encodeWord(reason)}`, decode: isNotGone }
}

/** Replies whether it has reached the end of the hash. */
export const SWEEP: Request<boolean> = { text: 'sweep', decode: (line) => line === 'done' }

export interface AuditEntry {
  at: Date
  type: 'revoked' | 'deadlock' | 'hold-limit' | 'expired'
  resource: string
  /** The token of the lease that ended; 0 for a deadlock, whose victim had none yet. */
  token: number
  /** Whose lease or wait it was. */
  owner: string
  /** Who revoked the lease, or who found it expired while asking for the lock. */
  by?: string
  reason?: string
}

/** An audit entry for what only a coordinator knows. */
export type Note = Required<Omit<AuditEntry, 'at' | 'by'>>

function decodeAuditEntry(line: string): AuditEntry {
  const [at, type, resource, token, owner, by, reason] = line.split(' ').map(decodeWord)
  const entry = { at: new Date(Number(at)), type, resource, token: Number(token), owner } as AuditEntry
  return { ...entry, ...(by !== NONE && { by }), ...(reason !== NONE && { reason }) }
}

export function note({ type, token, owner, reason }: Note): Request<void> {
  const words = [owner, reason.slice(0, 1000).toWellFormed()].map(encodeWord)
  return { text: `note ${type} ${token} ${words.join(' ')}`, decode() {} }
}

export function log(limit: number): Request<AuditEntry[]> {
  const decode = (line: string) => (line ? line.split('|').map(decodeAuditEntry) : [])
  return { text: `log ${limit}`, decode, traffic: 'bulk' }
}

const encodeNodes = (nodes: string[]): string => [...new Set(nodes)].map(encodeWord).join(',')

export function encodePost(waits: { wants: string }[]): string {
  return `${encodeNodes(waits.map(({ wants }) => wants))} ${JSON.stringify(waits).replaceAll('|', '\\u007c')}`
}

/** An empty text takes the post down. */
export function post(serial: number, changes: [node: string, text: string][]): Request<void> {
  const posts = changes.map(([node, text]) => `${encodeWord(node)} ${text}`)
  return { text: `post ${serial} ${posts.join('|')}`, decode() {}, traffic: 'bulk' }
}

/** Replies the waits on the way from those nodes, each with the time of its poster's last look; or nothing if lost. */
export function look<Wait>(serial: number, nodes: string[]): Request<Wait[] | undefined> {
  const decodePost = (text: string): Wait[] => {
    const postedAt = Number.parseInt(text, 10)
    return JSON.parse(text.slice(text.indexOf(' '))).map((wait: Wait) => ({ ...wait, postedAt }))
  }
  const decode = (line: string) =>
    line === 'lost' ? undefined : line ? line.split('|').flatMap(decodePost) : []
  return { text: `look ${serial} ${encodeNodes(nodes)}`, decode, traffic: 'bulk' }
}
