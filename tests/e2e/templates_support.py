"""Releases made without a build, from the disk of a stopped sandbox."""

import json
import re

from harness import rpc
from harness.vms import bare
from tenancy_support import ADMIN


def stopped_disk(stack, api, script):
    """A stopped sandbox of `seed` in which root has run the script, ready for publish()."""
    box = api.create()
    result = api.run(box, script, user="root")
    assert result.exit_code == 0, result
    api.act(box, "stop")
    [[capture]] = stack.sql(f"SELECT capture_id FROM sandboxes WHERE id = '{bare(box)}'")
    [reply] = rpc.call(
        stack.run_dir / "store/rpc.sock",
        "store.Store/DigestDisk",
        "store.SnapshotRequest",
        f'snapshot_id: "{capture}"',
    )
    digest = re.search(rb"[0-9a-f]{64}", reply[2:])[0].decode()
    stack.sql(
        f"UPDATE captures SET disk_digest = '{digest}', disk_mib = 8192 WHERE id = '{capture}'"
    )
    return box, capture


def publish(stack, org_id, name, capture, tag="latest", **config):
    """Returns the release's digest."""
    text = json.dumps({"version": 1, **config})
    arguments = f"'{org_id}', '{name}', '{capture}', $config${text}$config$, '{{{tag}}}'"
    return stack.sql(f"SELECT digest FROM publish_release({arguments})")[0][0]


def tag(api, target, source, query=""):
    name, _, label = target.partition(":")
    path = f"/v1/templates/{name}/tags/{label or 'latest'}{query}"
    return api.request("PUT", path, {"source": source})


def variants(api, name):
    found = api.request("GET", f"/v1/templates/{name}").expect(200)["variants"]
    return {variant["reference"]: variant for variant in found}


def pools_of(operator, org_id):
    pools = operator.request("GET", f"{ADMIN}/warm-pools").expect(200)
    return [pool for pool in pools if pool["org_id"] == org_id]


def create_error(api, template, **fields):
    record = api.finish(api.request("POST", "/v1/sandboxes", {"template": template, **fields}))
    assert record["state"] == "failed", record
    return record["terminal_error"]
