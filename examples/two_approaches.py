#!/usr/bin/env python3
"""Forks one state to try two approaches, and finds the original as it was.

eval "$(sudo build/bin/spaceport env)"
python3 examples/two_approaches.py

The state is a Python interpreter, as in a notebook, whose data is only in its memory. Each approach
destroys that data, in a fork of its own.
"""

import sys

from first_sandbox import call, delete, run, run_example, wait

# Loads the data, goes into the background, and then runs each line that it is sent.
INTERPRETER = """
import contextlib, os, socket
from statistics import mean, median
readings = [20, 21, 19, 950, 22, 20, 18, 990, 20]
server = socket.create_server(("127.0.0.1", 8888))
if os.fork():
    os._exit(0)
while True:
    with server.accept()[0].makefile("rw") as client, contextlib.redirect_stdout(client):
        exec(client.readline())
"""
SEND = 'exec 3<>/dev/tcp/127.0.0.1/8888 && echo "$0" >&3 && cat <&3'

APPROACHES = {
    "drop outliers": "readings[:] = [r for r in readings if r < 2 * median(readings)]",
    "cap outliers": "readings[:] = [min(r, 2 * median(readings)) for r in readings]",
}
REPORT = "print(len(readings), 'readings, mean', round(mean(readings), 1))"


def evaluate(sandbox_id: str, title: str, code: str) -> None:
    print(f"{title}: ", end="", flush=True)
    if run(sandbox_id, ["bash", "-c", SEND, code]) != 0:
        sys.exit("the interpreter does not answer")


def main() -> int:
    created = call("POST", "/v1/sandboxes", {"template": "seed"})
    parent = created["sandbox_id"]
    children = []
    try:
        wait(created)
        if run(parent, ["python3", "-c", INTERPRETER]) != 0:
            sys.exit("the interpreter did not start")

        # Each child has the parent's memory, processes and disk, and the parent runs on.
        forked = call("POST", f"/v1/sandboxes/{parent}:fork", {"count": len(APPROACHES)})
        children = forked["sandbox_ids"]
        wait(forked)

        for child, (title, code) in zip(children, APPROACHES.items(), strict=True):
            evaluate(child, title, f"{code}; {REPORT}")
        evaluate(parent, "the original", REPORT)
        return 0
    finally:
        for sandbox_id in (parent, *children):
            delete(sandbox_id)


if __name__ == "__main__":
    run_example(main)
