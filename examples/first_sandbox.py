#!/usr/bin/env python3
"""Creates a sandbox, runs a command in it and deletes it, with the standard library alone.

eval "$(sudo build/bin/spaceport env)"
python3 examples/first_sandbox.py
"""

import base64
import json
import os
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
import uuid
from collections.abc import Callable
from typing import Any

# The stack is on this machine or behind an SSH tunnel, where a proxy must not get in the way.
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def call(method: str, path: str, body: object = None) -> Any:
    """Calls the management API."""
    request = urllib.request.Request(
        os.environ["SPACE_API_URL"].rstrip("/") + path,
        method=method,
        data=None if body is None else json.dumps(body).encode(),
        headers={
            "Authorization": f"Bearer {os.environ['SPACE_API_TOKEN']}",
            "Content-Type": "application/json",
            # A request that is sent again with the same key takes effect only once.
            "Idempotency-Key": str(uuid.uuid4()),
        },
    )
    with opener.open(request, timeout=60) as response:
        return json.loads(response.read() or "null")


def wait(accepted: Any) -> None:
    """Waits for the operation behind a 202 reply, which often carries it already finished."""
    operation = accepted.get("operation")
    while operation is None or operation["state"] in ("queued", "running"):
        time.sleep(0.05)
        operation = call("GET", f"/v1/operations/{accepted['operation_id']}")
    if operation["state"] != "succeeded":
        sys.exit(f"{operation['kind']} failed: {operation['terminal_error']}")


def run(sandbox_id: str, command: list[str]) -> int:
    """Runs a command, copies its output to ours and returns its exit code."""
    attach = call("POST", f"/v1/sandboxes/{sandbox_id}/commands", {"command": command})["attach"]
    # Opening the stream starts the command. It is on the data plane, and has a token of its own.
    request = urllib.request.Request(
        urllib.parse.urljoin(os.environ["SPACE_DATA_PLANE_URL"], attach["events_url"]),
        headers={"Authorization": f"Bearer {attach['token']}"},
    )
    outputs = {"stdout": sys.stdout.buffer, "stderr": sys.stderr.buffer}
    with opener.open(request, timeout=60) as stream:
        for line in stream:
            if not line.startswith(b"data:"):
                continue
            event = json.loads(line.removeprefix(b"data:"))
            if output := outputs.get(event["type"]):
                output.write(base64.b64decode(event["data_base64"]))
                output.flush()
            elif event["type"] == "process_exited":
                return int(event["exit_code"])
            elif event["type"] == "error":
                sys.exit(f"the stream failed: {event['message']}")
    sys.exit("the stream ended before the command did")


def delete(sandbox_id: str) -> None:
    """Deletes a sandbox, unless it is gone already."""
    try:
        wait(call("DELETE", f"/v1/sandboxes/{sandbox_id}"))
    except urllib.error.HTTPError as error:
        if error.code != 404:
            raise


def run_example(example: Callable[[], int]) -> None:
    """Exits with the example's code, or with a message if the stack refuses or is away."""
    for name in ("SPACE_API_URL", "SPACE_DATA_PLANE_URL", "SPACE_API_TOKEN"):
        if not os.environ.get(name):
            sys.exit(f'{name} is not set; first: eval "$(sudo build/bin/spaceport env)"')
    try:
        sys.exit(example())
    except urllib.error.HTTPError as error:
        sys.exit(f"HTTP {error.code}: {error.read().decode(errors='replace')}")
    except urllib.error.URLError as error:
        sys.exit(f"cannot reach the stack: {error.reason}")


def main() -> int:
    created = call("POST", "/v1/sandboxes", {"template": "seed"})
    try:
        wait(created)
        return run(created["sandbox_id"], ["python3", "-c", "print('6 * 7 =', 6 * 7)"])
    finally:
        # Even a sandbox that failed to start is listed until it is deleted.
        delete(created["sandbox_id"])


if __name__ == "__main__":
    run_example(main)
