#!/usr/bin/env python3
"""Runs commands with E2B's Python SDK. Nothing here knows of Spaceport.

pip install e2b
eval "$(spaceport env)" && python3 examples/e2b_sandbox.py
"""

from e2b import CommandExitException, Sandbox

with Sandbox.create(envs={"NAME": "world"}) as sandbox:
    sandbox.files.write("greet.py", "import os; print('Hello,', os.environ['NAME'])")
    sandbox.commands.run("python3 greet.py", on_stdout=lambda text: print(text, end=""))

    try:
        sandbox.commands.run("exit 3")
    except CommandExitException as error:
        print("A command failed with", error.exit_code)

    # Processes live through a pause.
    sleeper = sandbox.commands.run("sleep 600", background=True, timeout=0)
    sleeper.disconnect()
    sandbox.pause()
    sandbox.connect()
    print("Still running:", sleeper.pid in [process.pid for process in sandbox.commands.list()])
