import { once } from 'node:events'
import { createServer } from 'node:http'
import { chromium } from 'playwright-core'
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { ADMIN_KEY, API_KEY, serve } from '../../service/support.ts'
import { program } from '../../support/programs.ts'

let browser
beforeAll(async () => {
  browser = await chromium.launch({ executablePath: program('chromium') })
})
afterAll(() => browser.close())

async function open(url) {
  const page = await browser.newPage()
  onTestFinished(() => page.close())
  const faults = []
  page.on('pageerror', (error) => faults.push(error.message))
  page.on('console', (message) => message.type() === 'error' && faults.push(message.text()))
  page.on('request', (request) => request.url().startsWith(url) || faults.push(request.url()))
  await page.goto(url)
  return { page, faults, textOf: (selector) => expect.poll(() => page.locator(selector).innerText()) }
}

test('the page follows holders and waiters live, and shows their markup as text', async () => {
  const { url, locks } = await serve('embedded')
  const { page, faults, textOf } = await open(url)
  await textOf('#holds').toContain('Nothing is held')
  const [resource, owner] = ['<img src=x onerror="document.title=1">', '</td><i>me</i> &amp;']
  const lease = await locks.acquire(resource, { owner })
  locks.acquire(resource, { owner: '<i>next</i>', waitMs: Infinity })
  await textOf('#waits').toContain('<i>next</i>')
  for (const text of [resource, owner, String(lease.token)]) await textOf('#holds').toContain(text)
  expect(await page.locator('img, i').count()).toBe(0)
  await lease.release()
  await textOf('#holds').toContain('<i>next</i>')
  expect(faults).toEqual([])
})

test('revoking asks first, and the audit log then shows it', async () => {
  const { url, locks } = await serve('embedded')
  const lease = await locks.acquire('stock:42', { owner: 'stuck worker' })
  const { page, textOf } = await open(url)
  await page.click('#holds button')
  await textOf('dialog').toContain('stock:42 is held by stuck worker')
  await page.fill('#reason', 'not sure')
  await page.click('#cancel')
  expect(await locks.inspect('stock:42')).not.toBeNull()
  await page.click('#holds button')
  await page.fill('#reason', '<i>hung</i>')
  await page.click('dialog .danger')
  await textOf('#audit').toContain('<i>hung</i>')
  expect(lease.signal.reason.reason).toBe('revoked')
})

test('a confirmation that comes late spares the next holder', async () => {
  const { url, locks } = await serve('embedded')
  const first = await locks.acquire('a')
  const { page, textOf } = await open(url)
  await page.click('#holds button')
  await first.release()
  const { token } = await locks.acquire('a')
  await textOf('#holds').toContain(String(token))
  await page.fill('#reason', 'hung')
  await page.click('dialog .danger')
  await textOf('#failure').toContain('Nothing was revoked')
  expect(await locks.inspect('a')).not.toBeNull()
})

test('it asks for the API key, and for the admin key to revoke', async () => {
  const { url, locks } = await serve('embedded', { apiKey: API_KEY, adminKey: ADMIN_KEY })
  await locks.acquire('a')
  const { page, textOf } = await open(url)
  await page.fill('#apiKey', API_KEY)
  await page.click('#login button')
  await page.click('#holds button')
  await page.fill('#reason', 'hung')
  await page.click('dialog .danger')
  await textOf('#failure').toContain('admin key')
  await page.fill('#adminKey', ADMIN_KEY)
  await page.click('dialog .danger')
  await textOf('#holds').toContain('Nothing is held')
})

test('it finds one resource by name, and says so when the service has gone', async () => {
  const { url, locks, close } = await serve('embedded')
  await locks.acquire(['a&b', 'other'])
  const { page, textOf } = await open(url)
  await textOf('#holds').toContain('other')
  await page.fill('#sought', 'a&b')
  await textOf('#holds').not.toContain('other')
  await textOf('#holds').toContain('a&b')
  await close()
  await textOf('#state').toContain('does not answer')
})

test('a page from another origin cannot take a lock', async () => {
  const { url, locks } = await serve('embedded')
  const other = createServer((_, response) => response.end('another site')).listen(0, '127.0.0.1')
  await once(other, 'listening')
  onTestFinished(() => other.close())
  const { page } = await open(`http://127.0.0.1:${other.address().port}`)
  const outcomes = await page.evaluate(async (target) => {
    const request = {
      method: 'POST',
      body: '{"resources":"a"}',
      headers: { 'Content-Type': 'application/json' },
    }
    const results = await Promise.allSettled(
      ['cors', 'no-cors'].map((mode) => fetch(target, { ...request, mode })),
    )
    return results.map(({ status }) => status)
  }, `${url}/v1/acquire`)
  expect(outcomes).toEqual(['rejected', 'fulfilled'])
  expect(await locks.inspect('a')).toBeNull()
})
