// Runs commands with E2B's JavaScript SDK. Nothing here knows of Spaceport.
//
//   npm install e2b
//   eval "$(spaceport env)" && node examples/e2b_sandbox.mjs
import { CommandExitError, Sandbox } from 'e2b'

const sandbox = await Sandbox.create({ envs: { NAME: 'world' } })
try {
  await sandbox.files.write('greet.py', "import os; print('Hello,', os.environ['NAME'])")
  await sandbox.commands.run('python3 greet.py', { onStdout: (text) => process.stdout.write(text) })

  try {
    await sandbox.commands.run('exit 3')
  } catch (error) {
    if (!(error instanceof CommandExitError)) throw error
    console.log('A command failed with', error.exitCode)
  }

  // Processes live through a pause.
  const sleeper = await sandbox.commands.run('sleep 600', { background: true, timeoutMs: 0 })
  await sleeper.disconnect()
  await sandbox.pause()
  await sandbox.connect()
  const running = await sandbox.commands.list()
  console.log('Still running:', running.some(({ pid }) => pid === sleeper.pid))
} finally {
  await sandbox.kill()
}
