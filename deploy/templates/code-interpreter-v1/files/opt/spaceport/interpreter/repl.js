// Evaluates cells, for shell.py. Requests are lines of JSON on standard input, and replies are lines
// on the descriptor that is the argument.
//
// The main thread evaluates them in the inspector's REPL mode, which allows `await` at the top and
// declaring a name again. A second thread reads the requests, so that it can stop a busy first one.
'use strict'
const fs = require('node:fs')
const inspector = require('node:inspector')
const { createRequire } = require('node:module')
const util = require('node:util')
const vm = require('node:vm')
const { Worker, isMainThread, parentPort, workerData } = require('node:worker_threads')

const HEARD_WITHIN_MS = 500

function readRequests(isHeard) {
  const session = new inspector.Session()
  session.connectToMainThread()
  const input = new (require('node:net').Socket)({ fd: 0, writable: false })
  const lines = require('node:readline').createInterface({ input })
  lines.on('close', () => process.kill(process.pid, 'SIGKILL'))
  lines.on('line', (line) => {
    const request = JSON.parse(line)
    Atomics.store(isHeard, 0, 0)
    parentPort.postMessage(request)
    if (request.interrupt && Atomics.wait(isHeard, 0, 0, HEARD_WITHIN_MS) === 'timed-out') {
      session.post('Runtime.terminateExecution')
      // In case it was the first message's handler that this has ended.
      parentPort.postMessage(request)
    }
  })
  parentPort.postMessage({ isReady: true })
}

// Both look from the present directory, as a file there would.
function defineLoaders() {
  const here = () => `${process.cwd()}/cell.js`
  Object.defineProperty(globalThis, 'require', {
    configurable: true,
    get: () => createRequire(here()),
    set: (value) => Object.defineProperty(globalThis, 'require', { value, writable: true }),
  })
  globalThis.__import = async (specifier, options) => {
    const load = vm.runInThisContext('(specifier, options) => import(specifier, options)', {
      filename: here(),
      importModuleDynamically: vm.constants.USE_MAIN_CONTEXT_DEFAULT_LOADER,
    })
    try {
      return await load(specifier, options)
    } catch (error) {
      // `require` also knows the system's packages, and paths without an extension.
      if (error.code !== 'ERR_MODULE_NOT_FOUND') throw error
      return load(createRequire(here()).resolve(specifier), options)
    }
  }
}

function represent(value) {
  if (value === undefined) return {}
  const data = { 'text/plain': typeof value === 'string' ? value : util.inspect(value) }
  if (Array.isArray(value) || (value && Object.getPrototypeOf(value) === Object.prototype)) {
    try {
      data['application/json'] = JSON.parse(JSON.stringify(value))
    } catch {} // It has no JSON, and is still shown.
  }
  return { data }
}

function describe(thrown) {
  if (!util.types.isNativeError(thrown)) return { error: ['Error', util.inspect(thrown), ''] }
  const isOurs = (line) => /^ +at /.test(line) && /node:inspector|node:internal|repl\.js/.test(line)
  const stack = String(thrown.stack).split('\n')
  const traceback = stack.filter((line) => !isOurs(line)).join('\n')
  return { error: [String(thrown.name), String(thrown.message), traceback] }
}

function evaluateCells(replyFd) {
  const session = new inspector.Session()
  session.connect()
  const wellFormed = (_, value) => (typeof value === 'string' ? value.toWellFormed() : value)
  const reply = (message) => fs.writeFileSync(replyFd, `${JSON.stringify(message, wellFormed)}\n`)
  let finish // Of the cell that is running.
  let count = 0

  // The inspector answers with a description of the value, and we want the value.
  function fetch({ objectId, value, unserializableValue }) {
    if (!objectId) return unserializableValue ? vm.runInThisContext(unserializableValue) : value
    let fetched
    globalThis.__take = (taken) => void (fetched = taken)
    const functionDeclaration = 'function () { "use strict"; __take(this) }'
    session.post('Runtime.callFunctionOn', { objectId, functionDeclaration })
    delete globalThis.__take
    session.post('Runtime.releaseObjectGroup', { objectGroup: 'cell' })
    return fetched
  }

  function evaluate({ code, changed, callEnv }) {
    Object.assign(process.env, changed)
    const before = Object.keys(callEnv).map((name) => [name, process.env[name]])
    Object.assign(process.env, callEnv)
    const mine = (message) => {
      if (finish !== mine) return
      finish = undefined
      for (const [name, value] of before) {
        if (value === undefined) delete process.env[name]
        else process.env[name] = value
      }
      reply(message)
    }
    finish = mine
    const expression = `${code}\n//# sourceURL=cell-${++count}`
    const options = { expression, replMode: true, awaitPromise: true, objectGroup: 'cell' }
    session.post('Runtime.evaluate', options, (failure, { result, exceptionDetails } = {}) =>
      setImmediate(async () => {
        try {
          if (failure) throw new Error(failure.message)
          const value = fetch(exceptionDetails?.exception ?? result)
          if (exceptionDetails) throw value
          mine(represent(util.types.isPromise(value) ? await value : value))
        } catch (thrown) {
          mine(describe(thrown))
        }
      }),
    )
  }

  defineLoaders()
  for (const stream of [process.stdout, process.stderr]) stream._handle.setBlocking(true)
  // Standard input is not the cells' to read.
  Object.defineProperty(process, 'stdin', { value: require('node:stream').Readable.from([]) })
  process.on('SIGINT', () => {})
  process.on('uncaughtException', (thrown) => finish?.(describe(thrown)))
  const isHeard = new Int32Array(new SharedArrayBuffer(4))
  new Worker(__filename, { workerData: isHeard }).on('message', (request) => {
    Atomics.store(isHeard, 0, 1)
    Atomics.notify(isHeard, 0)
    if (request.isReady) reply({})
    else if (request.interrupt) finish?.({ error: ['Interrupted', 'the cell was interrupted', ''] })
    else evaluate(request)
  })
}

if (isMainThread) evaluateCells(Number(process.argv[2]))
else readRequests(workerData)
