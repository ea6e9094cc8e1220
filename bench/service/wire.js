// The least HTTP/1.1 and HTTP/2 that will do. The load shares its cores with the servers, and Node's own clients
// cost more per request than the servers do, so with them the benchmark would mostly measure itself.
import { connect } from 'node:net'

const sockets = []

function open(url) {
  const { hostname: host, port } = new URL(url)
  const onEnd = () => {
    throw new Error(`${url} closed a connection`)
  }
  sockets.push(connect({ host, port, noDelay: true }).on('end', onEnd))
  return sockets.at(-1)
}

export function hangUp() {
  for (const socket of sockets.splice(0)) socket.destroy()
}

/** Gives `post(path, body)`, for one request at a time. */
export function jsonConnection(url) {
  const { host } = new URL(url)
  let received = ''
  let answer
  const socket = open(url).on('data', (chunk) => {
    received += chunk.toString('latin1')
    const bodyAt = received.indexOf('\r\n\r\n') + 4
    if (bodyAt < 4 || received.length < bodyAt + Number(/content-length: (\d+)/i.exec(received)[1])) return
    if (!received.startsWith('HTTP/1.1 200')) throw new Error(received)
    answer(JSON.parse(received.slice(bodyAt)))
    received = ''
  })
  return (path, body) =>
    new Promise((resolve) => {
      const text = JSON.stringify(body)
      const head = `Host: ${host}\r\nContent-Type: application/json\r\nContent-Length: ${text.length}`
      answer = resolve
      socket.write(`POST ${path} HTTP/1.1\r\n${head}\r\n\r\n${text}`)
    })
}

const [DATA, HEADERS, SETTINGS, PING, WINDOW_UPDATE] = [0, 1, 4, 6, 8]
const [END_STREAM, ACK, END_HEADERS] = [1, 1, 4]

function frame(type, flags, stream, payload = Buffer.of()) {
  const head = Buffer.of(0, payload.length >> 8, payload.length, type, flags, 0, 0, 0, 0)
  head.writeUInt32BE(stream, 5)
  return Buffer.concat([head, payload])
}

/** Gives `call(method, message)`, for any number of calls at a time. */
export function grpcConnection(url) {
  const calls = new Map()
  const blocks = {}
  const socket = open(url)
  let received = Buffer.of()
  let stream = -1
  socket.write('PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n')
  socket.write(Buffer.concat([frame(SETTINGS, 0, 0), frame(WINDOW_UPDATE, 0, 0, Buffer.of(0x7f, 0, 0, 0))]))
  socket.on('data', (chunk) => {
    received = Buffer.concat([received, chunk])
    while (received.length >= 9 && received.length >= 9 + received.readUIntBE(0, 3)) {
      const [type, flags, id] = [received[3], received[4], received.readUInt32BE(5)]
      const payload = received.subarray(9, 9 + received.readUIntBE(0, 3))
      received = received.subarray(9 + payload.length)
      if (type === DATA) calls.get(id).reply = payload
      if (type === PING && !flags) socket.write(frame(PING, ACK, 0, payload))
      if (type === SETTINGS && !flags) socket.write(frame(SETTINGS, ACK, 0))
      if (type === HEADERS && flags & END_STREAM) {
        const { resolve, reply } = calls.get(id)
        if (!reply) throw new Error('etcd refused a call')
        calls.delete(id)
        resolve(reply)
      }
    }
  })

  const literal = (text) => [text.length, ...Buffer.from(text)]
  const blockFor = (path) => {
    const headers = {
      ':method': 'POST',
      ':scheme': 'http',
      ':path': path,
      'content-type': 'application/grpc',
    }
    return Buffer.from(Object.entries(headers).flatMap((header) => [0, ...header.flatMap(literal)]))
  }
  return (method, message) =>
    new Promise((resolve) => {
      stream += 2
      calls.set(stream, { resolve })
      blocks[method] ??= blockFor(method)
      // The calls of one tick leave in one write.
      socket.cork()
      process.nextTick(() => socket.uncork())
      socket.write(frame(HEADERS, END_HEADERS, stream, blocks[method]))
      socket.write(frame(DATA, END_STREAM, stream, Buffer.of(0, 0, 0, 0, message.length, ...message)))
    })
}
