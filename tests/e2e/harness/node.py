"""What a node knows and the API does not tell."""

import re

from harness.stack import Stack


def vm_of(stack: Stack, sandbox_id: str) -> str:
    """The id under which the store and the gateway know a sandbox's VM."""
    bare_id = sandbox_id.removeprefix("sbx_")
    found = re.findall(rf'"sandbox":"{bare_id}","vm":"([^"]+)"', stack.log("vm-manager"))
    assert found, f"vm-manager has logged no VM for {sandbox_id}"
    return str(found[-1])
