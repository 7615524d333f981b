// Runs one scenario with the npm SDKs. harness/sdk.py is the other side.
//
//   node node_driver.mjs NODE_MODULES FD     runs the job that arrives on the socket FD
//   node node_driver.mjs NODE_MODULES        lists the public functions and methods
//
// Calls are taken from V8's own coverage, and the SDKs are left as they are.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import { Session } from 'node:inspector/promises'
import { createRequire } from 'node:module'
import net from 'node:net'
import readline from 'node:readline'
import { setTimeout as sleep } from 'node:timers/promises'
import { pathToFileURL } from 'node:url'
import util from 'node:util'
import vm from 'node:vm'

const [modules, descriptor] = process.argv.slice(2)
const packages = [
  { prefix: '', base: `${modules}/e2b/dist/index` },
  { prefix: 'interpreter.', base: `${modules}/@e2b/code-interpreter/dist/index` },
]
const urlOf = ({ base }) => pathToFileURL(fs.realpathSync(`${base}.mjs`)).href
const label = (prefix, owner, isStatic, name) =>
  `${prefix}${owner ? `${owner}.` : ''}${name}${isStatic ? ' (static)' : ''}`

// From the declarations: at run time nothing tells a private method from a public one.
function surface({ prefix, base }) {
  const names = new Set()
  // A class may be declared only as a type.
  const source = fs.readFileSync(`${base}.mjs`, 'utf8')
  let owner
  for (const line of fs.readFileSync(`${base}.d.mts`, 'utf8').split('\n')) {
    const declared = /^declare (?:abstract )?(class|function) (\w+)/.exec(line)
    const method = /^ {2}(static )?(\w+)[(<]/.exec(line)
    if (declared?.[1] === 'function') names.add(label(prefix, '', false, declared[2]))
    if (/^[a-z]|^}$/.test(line)) owner = declared?.[1] === 'class' && declared[2]
    else if (owner && method && method[2] !== 'constructor' && source.includes(`var ${owner} =`))
      names.add(label(prefix, owner, method[1], method[2]))
  }
  return [...names]
}

function called(sdk, scripts) {
  const source = fs.readFileSync(`${sdk.base}.mjs`, 'utf8')
  const classes = [...source.matchAll(/^var (\w+) = class\b/gm)]
  const functions = scripts.find(({ url }) => url === urlOf(sdk))?.functions ?? []
  return functions.flatMap(({ functionName, ranges: [{ startOffset, count }] }) => {
    const start = source.lastIndexOf('\n', startOffset) + 1
    const head = source.slice(start, source.indexOf('\n', startOffset))
    if (!count) return []
    if (/^(async )?function /.test(head)) return [label(sdk.prefix, '', false, functionName)]
    const method = /^\t(static )?(?:async )?\*?(\w+)\(/.exec(head)
    if (method?.[2] !== functionName) return []
    const owner = classes.findLast(({ index }) => index < start)
    return owner ? [label(sdk.prefix, owner[1], method[1], functionName)] : []
  })
}

async function eventually(predicate, timeoutMs = 60_000) {
  const deadline = Date.now() + timeoutMs
  for (;;) {
    const result = await predicate()
    if (result) return result
    assert(Date.now() < deadline, `still ${util.inspect(result)} after ${timeoutMs} ms`)
    await sleep(50)
  }
}

async function raises(kind, pattern, action) {
  try {
    await (typeof action === 'function' ? action() : action)
  } catch (error) {
    if (!(error instanceof kind)) throw new Error(`expected ${kind.name}`, { cause: error })
    assert.match(error.message, pattern)
    return error
  }
  assert.fail(`did not throw ${kind.name}`)
}

async function run() {
  const peer = new net.Socket({ fd: Number(descriptor) })
  const lines = readline.createInterface({ input: peer })[Symbol.asyncIterator]()
  const receive = async () => JSON.parse((await lines.next()).value)
  const send = (...message) => new Promise((sent) => peer.write(`${JSON.stringify(message)}\n`, sent))
  const fail = (error) => send('failed', util.inspect(error)).then(() => process.exit())
  process.on('uncaughtException', fail)

  const inspector = new Session()
  inspector.connect()
  await inspector.post('Profiler.enable')
  await inspector.post('Profiler.startPreciseCoverage', { callCount: true, detailed: false })
  const [e2b, interpreter] = await Promise.all(packages.map((sdk) => import(urlOf(sdk))))

  const job = await receive()
  const require = createRequire(`${modules}/`)
  const scope = { ...e2b, e2b, interpreter, assert, eventually, raises, require, sleep, ...job.values }
  for (const name of job.callbacks)
    scope[name] = (...args) => send('call', name, args, {}).then(receive)
  const names = Object.keys(scope).filter((name) => name !== 'default')
  // The inner function lets a scenario declare a name that is in the scope too.
  const text = `(${names}) => (async () => {${job.source}\n})()`
  const scenario = vm.runInThisContext(text, { filename: job.path, lineOffset: job.line - 1 })
  const result = await scenario(...names.map((name) => scope[name]))
  const { result: scripts } = await inspector.post('Profiler.takePreciseCoverage')
  await send('done', result ?? null, packages.flatMap((sdk) => called(sdk, scripts)))
  process.exit()
}

if (descriptor) await run()
else console.log(packages.flatMap(surface).sort().join('\n'))
