// With no argument, an API that echoes each body. With that API's URL, a plain httpxy pass-through to it.
import { createServer } from 'node:http'
import { createProxyServer } from 'httpxy'

const [target] = process.argv.slice(2)
const proxy = target && createProxyServer({ target: new URL(target) })

function echo(req, res) {
  const chunks = []
  req.on('data', (chunk) => chunks.push(chunk)).on('end', () => res.end(Buffer.concat(chunks)))
}

const server = createServer(proxy ? (req, res) => proxy.web(req, res).catch(() => res.destroy()) : echo)
// By default it would close idle connections after 5 s, just as the next round begins to use them.
server.keepAliveTimeout = 60_000
server.listen(0, '127.0.0.1', () => {
  console.log(JSON.stringify({ url: `http://127.0.0.1:${server.address().port}` }))
})
