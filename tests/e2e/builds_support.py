"""What the tests of builds share."""

import json
from dataclasses import dataclass

from harness import eventually
from harness.waiting import SLOWNESS

# That of the warm pool, so that a first step from `seed` needs no base snapshot of its own.
SIZE = {"memory_bytes": 512 << 20}
FROM_SEED = {"from_template": {"base": "seed"}}


def write_files(directory, files):
    """A value is text or bytes, (that, a mode), or ("->", a symlink's target)."""
    for name, value in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content, extra = value if isinstance(value, tuple) else (value, 0o644)
        if content == "->":
            path.symlink_to(extra)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
            path.chmod(extra)
    return directory


def as_tenant(tenant):
    return {"SPACE_API_TOKEN": tenant.api.token}


@dataclass
class Job:
    api: object
    path: str

    @property
    def id(self):
        return self.path[-36:]

    def get(self):
        return self.api.request("GET", self.path).expect(200)

    def wait(self):
        def ended():
            response = self.api.request("GET", self.path)
            return response.status == 200 and response.json["completed_at"] and response.json

        return eventually(ended, 600 * SLOWNESS)

    def log(self):
        lines, cursor = [], ""
        while cursor is not None:
            page = self.api.request("GET", f"{self.path}/logs?limit=1000{cursor}").expect(200)
            lines += page["data"]
            cursor = page["next_cursor"] and f"&cursor={page['next_cursor']}"
        return lines

    def texts(self, kind):
        return [line["text"] for line in self.log() if line["kind"] == kind]

    def cached_steps(self):
        return [line["step"] for line in self.log() if line["kind"] == "cached"]

    def await_output(self, text, times=1):
        eventually(lambda: self.texts("stdout").count(text) >= times, 300 * SLOWNESS)


def submit(api, name="app", **body):
    path = f"/v1/templates/{name}/builds"
    accepted = api.request("POST", path, {"build_config": SIZE, **body}).expect(202)
    return Job(api, f"{path}/{accepted['job_id']}")


def build(stack, tenant, name, directory, *options):
    """By the command, which must succeed."""
    words = ("template", "build", "--json", "-m", "512M", "-t", name, *options, directory)
    made = json.loads(stack.cli(*words, env=as_tenant(tenant)).stdout)
    return Job(tenant.api, f"/v1/templates/{made['template_name']}/builds/{made['job_id']}")


def holdings(stack):
    """The node's snapshots, base snapshots aside."""
    found = (stack.pool_dir / "store/snapshots").iterdir()
    return {path.name for path in found if not path.name.startswith("base-")}


def assert_nothing_left(stack, tenant, job, before):
    """But for the finished steps, which stay cached until they are pruned."""
    assert tenant.api.request("GET", "/v1/sandboxes").expect(200)["data"] == []
    assert stack.sql(f"SELECT 1 FROM build_holds WHERE build_id = '{job.id}'") == []
    kept = f"SELECT concat(plan, options, sealed_logins) FROM builds WHERE id = '{job.id}'"
    assert stack.sql(kept) == [[""]]
    assert tenant.api.request("GET", job.path.partition("/builds/")[0]).status == 404
    tenant.api.request("DELETE", "/v1/build-cache").expect(200)
    eventually(lambda: holdings(stack) <= before)
