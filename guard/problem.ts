import { type ServerResponse, STATUS_CODES } from 'node:http'
import type { Refusal } from '../protocol/refusals.ts'

/** Answers with a refusal as `application/problem+json`. */
export function sendRefusal(res: Pick<ServerResponse, 'writeHead' | 'end'>, refusal: Refusal): void {
  const { status, code, message: detail } = refusal
  const title = STATUS_CODES[status]
  const mark = 'mark' in refusal ? String(refusal.mark) : undefined
  const body = JSON.stringify({ title, status, code, detail, mark })
  res.writeHead(status, title, {
    ...refusal.headers,
    'Content-Type': 'application/problem+json',
    'Content-Length': Buffer.byteLength(body),
    'Cache-Control': 'no-store',
  })
  res.end(body)
}
