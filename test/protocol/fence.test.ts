import { createHmac } from 'node:crypto'
import { readFileSync } from 'node:fs'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { formatFences, parseFences, signerOf } from '../../protocol/fence.ts'
import { REFUSAL_CODES, refusalFrom } from '../../protocol/refusals.ts'

const page = (name) => readFileSync(new URL(`../../docs/${name}`, import.meta.url), 'utf8')
const common = { token: 1798891200000001, leaseId: 'Vq3x9TkA1b2c.7', mode: 'exclusive' }

test("the manual's test vectors hold", () => {
  const vectors = [...page('formats.md').matchAll(/^\| `(.+?)` \| `(\w+)` \| (?:`(.+?)` )?\| `(.+)` \|/gm)]
  expect(vectors).toHaveLength(3)
  for (const [, resource, mode, secret, header] of vectors) {
    expect(formatFences([{ ...common, resource, mode }], secret && signerOf(secret))).toBe(header)
    expect(parseFences(header)).toMatchObject([{ ...common, resource, mode }])
  }
})

test("a signature is Node's own HMAC, for secrets shorter and longer than a block", () => {
  const secrets = fc.oneof(
    fc.string({ unit: 'binary', maxLength: 40, size: 'max' }),
    fc.integer({ min: 62, max: 66 }).map((length) => 'k'.repeat(length)),
  )
  const property = fc.property(
    secrets,
    fc.array(fc.string({ maxLength: 2000, size: 'max' })),
    (secret, texts) => {
      const sign = signerOf(secret)
      for (const text of texts)
        expect(sign(text)).toBe(createHmac('sha256', secret).update(text).digest('base64url').slice(0, 22))
    },
  )
  fc.assert(property, { seed: 1, numRuns: 200 })
})

test('any Unicode names survive the header, as printable ASCII', () => {
  const names = fc.array(fc.string({ unit: 'binary', minLength: 1 }), { minLength: 1 })
  const property = fc.property(names, (resources) => {
    const fences = resources.map((resource) => ({ ...common, resource }))
    expect(formatFences(fences)).toMatch(/^[ -~]+$/)
    expect(parseFences(formatFences(fences))).toEqual(fences)
  })
  fc.assert(property, { seed: 1 })
})

test.each([
  '',
  'r;token=01;lease=a;mode=shared',
  'r;token=9007199254740992;lease=a;mode=shared',
  '%E0;token=1;lease=a;mode=shared',
  'r;token=1;lease=a;mode=shared;sig=short',
  Array(129).fill('r;token=1;lease=a;mode=shared').join(),
])('refuses malformed header %#', (header) => {
  expect(() => parseFences(header)).toThrow(expect.objectContaining({ code: 'MALFORMED_FENCE' }))
})

test.each(REFUSAL_CODES)('%s is rebuilt by a holder, and is in the manual with its status', (code) => {
  expect(page('errors.md')).toContain(`| \`${code}\` | ${refusalFrom(code, 0, 1, '').status} |`)
})
