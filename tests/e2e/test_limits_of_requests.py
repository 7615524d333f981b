"""The limits that one request can reach: each is tried at the limit, just over it, and far over.

TABLE is by the rows of the docs' tables, as test_limits_index.py names them, or by the page.
"""

import contextlib
import http.client
import json
import types
import uuid
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from api_support import MISSING, administrator, connect, tenant_with_cleanup
from e2b_control_support import Control
from e2b_envd_support import Envd, shell
from files_support import Files, b64
from harness import eventually
from harness.api import Response
from harness.origins import allow
from limits_support import KIB, MEMORY_CAP_MIB, MIB, Caps, assert_refused, entries, filled, spread
from ports_support import session_door, start_server
from tenancy_support import ADMIN, org_path


@dataclass
class Limit:
    name: str
    most: int
    far: int
    cause: str  # a pattern that the refusal must match
    send: Callable[["Client", int], Response]
    is_slow: bool = False
    slack: int = 0  # how far over the documented limit the true one may be
    status: int | None = None  # of the refusal, unless it is a 4xx
    memory_mib: int = MEMORY_CAP_MIB


class Client:
    def __init__(self, stack, tenant):
        self.stack, self.tenant, self.api = stack, tenant, tenant.api
        self.operator, self.control = administrator(stack), Control(stack, tenant)
        self.caps = Caps(stack)
        self.box = self.api.create()
        self.files = Files(self.api, self.box)
        self.envd = Envd(types.SimpleNamespace(api=self.control.native), self.box)
        # An action on it is accepted as on any other, but costs no VM.
        self.failed = self.api.finish(self.create())["target_id"]
        self.has_server = False

    def await_rest(self):
        """The memory of work that a request has started would count against a later refusal."""
        unfinished = (
            "SELECT 1 FROM operations WHERE completed_at IS NULL"
            " UNION ALL SELECT 1 FROM builds WHERE completed_at IS NULL"
        )
        eventually(lambda: not self.stack.sql(unfinished), 300)

    def post(self, path, fields=None, **options):
        return self.api.request("POST", path, fields, **options)

    def create(self, **fields):
        return self.post("/v1/sandboxes", {**MISSING, **fields})

    def policy(self, *rules, **fields):
        return self.create(network_policy=allow(*rules, **fields))

    def injection(self, count=1, headers=1, **fields):
        bindings = [{"header_name": f"x-{n}", "secret_name": "held"} for n in range(headers)]
        self.secret(name="held", allowed_hosts=["*.example.test"])
        rules = [
            {
                "rule_id": str(n),
                "destination": {"exact_host": f"h{n}.example.test"},
                "credential_header_bindings": bindings,
                **fields,
            }
            for n in range(count)
        ]
        return self.policy("*.example.test", network_credential_rules=rules)

    def on(self, route, **body):
        return self.post(f"/v1/sandboxes/{self.box}/{route}", body)

    def act(self, verb, **body):
        return self.api.submit(self.failed, verb, body)

    def command(self, **fields):
        return self.on("commands", **{"command": ["true"], **fields})

    def secret(self, **fields):
        usual = {"name": unique(), "value": "v", "allowed_hosts": ["a.example.test"]}
        return self.post("/v1/credentials", {**usual, **fields})

    def build(self, text="", size=0, **fields):
        """Its origin is missing, so it ends at once."""
        body = json.dumps({"dockerfile": f"FROM {MISSING['template']}\n{text}", **fields})
        return self.post("/v1/templates/app/builds", body=body.ljust(size))

    def pool(self, route="warm-pools", **fields):
        usual = {"vcpu": 1, "memory_mib": 128, "enabled": False}
        template = {"template_name": "pooled", "org_id": self.tenant.org_id}
        self.tag("pooled", "latest")
        return self.operator.request("PUT", f"{ADMIN}/{route}", {**usual, **template, **fields})

    def tag(self, name, tag):
        return self.api.request("PUT", f"/v1/templates/{name}/tags/{tag}", {"source": "seed"})

    def e2b_create(self, **fields):
        response = self.control.request("POST", "/v2/sandboxes", {"templateID": "seed", **fields})
        if response.status == 201:
            self.control.request("DELETE", f"/sandboxes/{response.json['sandboxID']}")
        return response

    def e2b_body(self, size):
        path, body = f"/sandboxes/{self.envd.id}/timeout", '{"timeout": 3600}'.ljust(size)
        return self.post(path, body=body, headers={"x-api-key": self.control.key}, token=None)

    def e2b_reserve(self, **fields):
        return self.post("/v3/templates", {"name": "reserved", **fields})

    def e2b_build(self, size):
        path = f"/templates/reserved/builds/{self.e2b_reserve().expect(202)['buildID']}"
        return self.post(f"/v2{path}", body='{"fromTemplate": "seed", "steps": []}'.ljust(size))

    def deny(self, size):
        """Rules of this size as compact JSON: 128 bytes each, and some a byte more."""
        count, longer = divmod(size - 1, 128)
        names = (
            f"{n:05}.{'x' * 60}.{'x' * (34 + (n < longer))}.example.test" for n in range(count)
        )
        rules = [{"domain": name} for name in names]
        assert len(json.dumps(rules, separators=(",", ":"))) == size
        path = f"{org_path(self.tenant)}/egress-deny"
        response = self.api.request("PUT", path, {"rules": rules})
        self.api.request("PUT", path, {"rules": []}).expect(200)
        return response

    def binding(self, **fields):
        binding = {"header_name": "x-a", "secret_name": "held", **fields}
        return self.injection(credential_header_bindings=[binding])

    def volume_snapshot(self, label):
        [(_, volume, _)] = self.volumes(1)
        return self.post(f"/v1/volumes/{volume}/snapshots", {"label": label})

    def user(self, password):
        fields = {"email": f"{unique()}@example.test", "password": password}
        return self.post(f"{org_path(self.tenant)}/users", fields)

    def volumes(self, count):
        """Names and ids. Those beyond the fifth repeat."""
        names = [unique() for _ in range(min(count, 5))]
        made = [self.post("/v1/volumes", {"size_mib": 16, "name": name}).json for name in names]
        ids = [self.api.wait(operation["id"])["target_id"] for operation in made]
        return [(names[n % 5], ids[n % 5], f"/m{n}") for n in range(count)]

    def mount(self, count):
        mounts = [{"volume_id": id, "mount": path} for _, id, path in self.volumes(count)]
        return self.create(volume_mounts=mounts)

    def e2b_mount(self, count):
        mounts = [{"name": name, "path": path} for name, _, path in self.volumes(count)]
        return self.e2b_create(volumeMounts=mounts)

    def head(self, *fields, size=0):
        text = "\r\n".join(["GET /healthz HTTP/1.1", "Host: h", *fields])
        with connect(self.api.url) as peer:
            return exchange(peer, f"{text.ljust(size - 4, 'x')}\r\n\r\n".encode())

    def tree(self, levels):
        top = f"/tmp/{unique()}"
        self.files.sh(f"mkdir -p {top}{'/d' * levels}")
        return top

    def door(self, protocol="http"):
        if not self.has_server:
            start_server(self.api, self.box)
            self.has_server = True
        return session_door(self.api, self.box, protocol=protocol)

    def reply(self, *fields, size=0, before=""):
        """The guest's server sends it."""
        text = "\r\n".join(["HTTP/1.1 200 X", "Content-Length: 0", *fields])
        return self.door().request("/raw", "POST", f"{before}{text.ljust(size - 4, 'x')}\r\n\r\n")

    def targets(self, size):
        """The server answers with the request, of which the body is all that varies."""
        door = self.door("cdp")
        rest = len(door.request("/json/list", "POST", "x" * 10**6).body) - 10**6
        return door.request("/json/list", "POST", "x" * (size - rest))

    def type(self, size):
        with self.envd.stream("Start", shell("cat >/dev/null", stdin=True)) as messages:
            process = {"process": {"pid": next(messages)["event"]["start"]["pid"]}}
            typed = {**process, "input": {"stdin": b64(bytes(size))}}
            response = self.envd.process("SendInput", typed)
            self.envd.process("CloseStdin", process)
        return response

    def form(self, count):
        head = '--edge\r\nContent-Disposition: form-data; name="%s"; filename="/tmp/f"\r\n\r\n\r\n'
        body = head % "note" * (count - 1) + head % "file" + "--edge--\r\n"
        return self.envd.upload(body, {"Content-Type": "multipart/form-data; boundary=edge"})


def exchange(peer, request):
    with contextlib.suppress(ConnectionError):
        peer.sendall(request)
    with http.client.HTTPResponse(peer) as response:
        response.begin()
        return Response(response.status, response.headers, response.read())


def unique():
    return f"n{uuid.uuid4().hex}"


def nested(levels):
    return json.dumps(MISSING)[:-1] + ',"x":' + "[" * (levels - 1) + "]" * (levels - 1) + "}"


def path_of(size):
    return "/tmp" + "".join("/" + "p" * (part - 1) for part in spread(size - 4, 200))


def stages(count):
    sets = {"access_idle": {"kind": "inactivity", "activity_source": "access"}}
    stage = {"condition_set": "access_idle", "action": "none"}
    return {"condition_sets": sets, "stages": [{**stage, "at": f"{n + 1}h"} for n in range(count)]}


def batch(*sizes):
    """The sizes count the paths."""
    return [{"path": "/tmp/b", "data_base64": b64(bytes(size - 6))} for size in sizes]


def map_limits(send, name, count, value, total, **options):
    def limit(what, most, far, make):
        return Limit(
            f"{name} {what}", most, far, str(most), lambda c, n: send(c, make(n)), **options
        )

    return [
        limit("entries", count, 10000, entries),
        limit("key", 128, MIB, lambda n: {"k" * n: ""}),
        limit("value", value, MIB, lambda n: {"k": "x" * n}),
        limit("in all", total, total * 3, lambda n: filled(n, value)),
    ]


# A reply that is refused is the fault of the server in the guest.
OF_GUEST = {"is_slow": True, "status": 502}


TABLE = {
    "api.md: Request head": [
        Limit("head", 32 * KIB, 4 * MIB, "head", lambda c, n: c.head("X: ", size=n)),
        Limit("headers", 100, 4000, "100", lambda c, n: c.head(*["X: x"] * (n - 1))),
        Limit(
            "parameters",
            128,
            5000,
            "128",
            lambda c, n: c.api.request("GET", f"/healthz?{'&'.join(['a=b'] * n)}"),
        ),
    ],
    "api.md: Request body": [
        Limit(
            "body",
            2 * MIB,
            128 * MIB,
            "2097152",
            lambda c, n: c.post("/v1/sandboxes", body=json.dumps(MISSING).ljust(n)),
        ),
        Limit(
            "login",
            16 * KIB,
            16 * MIB,
            "16384",
            lambda c, n: c.post(
                "/auth/v1/sessions",
                body=json.dumps({"email": "root@local", "password": c.stack.password}).ljust(n),
            ),
        ),
    ],
    "api.md: JSON": [
        Limit("levels", 64, 500_000, "64", lambda c, n: c.post("/v1/sandboxes", body=nested(n))),
        Limit("items", 16384, 600_000, "16384", lambda c, n: c.command(x=[0] * (n - 3))),
        Limit("items with rules", 65536, 600_000, "65536", lambda c, n: c.create(x=[0] * (n - 2))),
    ],
    "api.md: `name`": [Limit("name", 256, MIB, "256", lambda c, n: c.create(name="x" * n))],
    "api.md: `env`": [
        *map_limits(lambda c, env: c.create(env=env), "env", 256, 8 * KIB, 64 * KIB),
        *map_limits(lambda c, env: c.command(env=env), "command's env", 256, 8 * KIB, 64 * KIB),
    ],
    "api.md: `metadata`": map_limits(
        lambda c, items: c.create(metadata=items), "metadata", 64, KIB, 16 * KIB
    ),
    "api.md: `command`": [
        Limit("arguments", 4096, 16000, "4096", lambda c, n: c.command(command=["a"] * n)),
        Limit(
            "arguments' bytes",
            256 * KIB,
            MIB,
            "262144",
            lambda c, n: c.command(command=["a" * (n - 1)]),
        ),
        Limit("cwd", 4096, MIB, "4096", lambda c, n: c.command(cwd="/".ljust(n, "x"))),
    ],
    "api.md: `vcpu`": [
        Limit("vcpu", 32, 2**62, "32", lambda c, n: c.create(resources={"vcpu": n}))
    ],
    "api.md: `memory_mib`": [
        Limit("memory", 8192, 2**62, "8192", lambda c, n: c.create(resources={"memory_mib": n})),
    ],
    "api.md: `disk_mib`": [
        Limit("disk", 131072, 2**62, "131072", lambda c, n: c.create(resources={"disk_mib": n})),
    ],
    "api.md: `Idempotency-Key`": [
        Limit(
            "key",
            1024,
            30000,
            "1024",
            lambda c, n: c.post("/v1/sandboxes", MISSING, key=unique().ljust(n, "x")),
        ),
        Limit(
            "optional key",
            1024,
            30000,
            "1024",
            lambda c, n: c.post(
                "/v1/templates/app/builds",
                {"dockerfile": "FROM missing"},
                key=unique().ljust(n, "x"),
            ),
        ),
    ],
    "api.md: A fork's": [
        Limit("fork", 100, 2**62, "100", lambda c, n: c.act("fork", count=n), is_slow=True),
        Limit("keep", 100, 2**62, "100", lambda c, n: c.act("enable_snapshots", keep=n)),
        Limit(
            "keep_daily", 100, 2**62, "100", lambda c, n: c.act("enable_snapshots", keep_daily=n)
        ),
        Limit("stages", 100, 10000, "100", lambda c, n: c.create(auto_lifecycle=stages(n))),
    ],
    "api.md: A label": [
        Limit("label", 128, MIB, "128", lambda c, n: c.act("snapshot", label="x" * n))
    ],
    "api.md: An idle time": [
        Limit(
            "idle time",
            2**32 - 1,
            10**20,
            "4294967295",
            lambda c, n: c.create(idle_timeout=f"{n}s"),
        ),
        Limit(
            "interval",
            2**32 - 1,
            10**20,
            "4294967295",
            lambda c, n: c.act("enable_snapshots", interval=f"{n}s"),
        ),
    ],
    "api.md: An organization's denies": [
        Limit("denies", MIB, 1400 * KIB, "1048576", Client.deny, is_slow=True),
    ],
    "api.md: A URL to check": [
        Limit(
            "URL",
            4096,
            MIB,
            "4096",
            lambda c, n: c.on("egress-check", url="https://a.example.test/".ljust(n, "x")),
        ),
    ],
    "builds.md: A Dockerfile": [
        Limit(
            "Dockerfile",
            MIB,
            7 * MIB,
            "1048576",
            lambda c, n: c.build(dockerfile="FROM missing\n#".ljust(n)),
        ),
        Limit("instructions", 512, 100_000, "512", lambda c, n: c.build("USER a\n" * (n - 1))),
        Limit("build stages", 64, 50_000, "64", lambda c, n: c.build("FROM missing\n" * (n - 1))),
    ],
    "builds.md: A request": [
        Limit("build's body", 8 * MIB, 128 * MIB, "8388608", lambda c, n: c.build(size=n)),
        Limit("build arguments", 256, 10000, "256", lambda c, n: c.build(build_args=entries(n))),
        Limit("build's tags", 32, 10000, "32", lambda c, n: c.build(publish_tags=[*entries(n)])),
        Limit(
            "logins",
            16,
            4000,
            "16",
            lambda c, n: c.build(registry_logins=[{"username": "a", "password": "b"}] * n),
        ),
    ],
    "builds.md": [
        Limit(
            "minFreeDiskMb",
            65536,
            2**62,
            "65536",
            lambda c, n: c.e2b_reserve(minFreeDiskMb=n),
            is_slow=True,
        )
    ],
    "e2b.md: `envs`": map_limits(
        lambda c, env: c.e2b_create(envVars=env), "envs", 256, 8 * KIB, 64 * KIB, is_slow=True
    ),
    "e2b.md: `metadata`": map_limits(
        lambda c, items: c.e2b_create(metadata=items),
        "E2B's metadata",
        64,
        KIB,
        16 * KIB,
        is_slow=True,
    ),
    "e2b.md: Commands that run at once": [
        Limit(
            "input",
            12 * MIB - KIB,
            96 * MIB,
            "16777216",
            Client.type,
            is_slow=True,
            memory_mib=192,
            slack=KIB,
        ),
    ],
    "e2b.md: A file's metadata": [
        Limit("form", 10000, 50000, "10000", Client.form),
        Limit(
            "file's metadata",
            4000,
            30000,
            "4096",
            lambda c, n: c.envd.upload(b"", {"X-Metadata-a": "x" * n}, path="/tmp/labeled"),
            is_slow=True,
            slack=96,
        ),
    ],
    "e2b.md: A JSON body": [
        Limit("E2B's body", 2 * MIB, 128 * MIB, "2097152", Client.e2b_body),
        Limit("E2B's build", 8 * MIB, 128 * MIB, "8388608", Client.e2b_build, is_slow=True),
    ],
    "e2b.md: Volumes": [
        Limit("E2B's mounts", 4, 5000, "4 items", Client.e2b_mount, is_slow=True),
    ],
    "egress.md": [
        Limit("notes", 4 * KIB, MIB, "4096", lambda c, n: c.policy(notes={"a": "x" * (n - 8)})),
        Limit(
            "rules",
            10000,
            30000,
            "10000",
            lambda c, n: c.policy(*(f"h{i}.example.test" for i in range(n))),
            is_slow=True,
        ),
        Limit(
            "ports",
            32,
            30000,
            "32",
            lambda c, n: c.policy({"domain": "a.example.test", "ports": [*range(1, 2 * n, 2)]}),
        ),
        Limit(
            "prefix",
            2048,
            MIB,
            "2048",
            lambda c, n: c.policy({"domain": "a.example.test", "path_prefix": "/".ljust(n, "x")}),
        ),
    ],
    "files.md": [
        Limit(
            "mtime's decimals",
            9,
            10000,
            "mtime",
            lambda c, n: c.files.put("/tmp/m", b"", mtime="1." + "1" * n),
            is_slow=True,
        )
    ],
    "files.md: `read`": [
        Limit(
            "read",
            16 * MIB,
            2**62,
            "16777216",
            lambda c, n: c.files.call("read", path="/etc/hosts", length=n),
        ),
        Limit(
            "write",
            16 * MIB,
            96 * MIB,
            "24117248|16 MiB",
            lambda c, n: c.files.call("write", path="/tmp/w", data_base64=b64(bytes(n))),
            is_slow=True,
            memory_mib=192,
        ),
    ],
    "files.md: `write_batch`": [
        Limit(
            "batch",
            256,
            5000,
            "256",
            lambda c, n: c.files.call("write_batch", entries=batch(*[6] * n)),
        ),
        Limit(
            "batch's bytes",
            3 * MIB,
            48 * MIB,
            "3 MiB|6291456",
            lambda c, n: c.files.call("write_batch", entries=batch(n)),
        ),
    ],
    "files.md: A path": [
        Limit("path", 4095, MIB, "4095", lambda c, n: c.files.call("mkdir", path=path_of(n))),
    ],
    "files.md: A tree": [
        Limit(
            "levels to list",
            256,
            1500,
            "256",
            lambda c, n: c.files.call("list", path=c.tree(n), depth=10000),
            is_slow=True,
        ),
        Limit(
            "levels to remove",
            256,
            1500,
            "256",
            lambda c, n: c.files.call("remove", path=c.tree(n), recursive=True),
            is_slow=True,
        ),
    ],
    "injection.md": [
        Limit("injecting rules", 128, 4000, "128", lambda c, n: c.injection(count=n)),
        Limit("injected headers", 8, 4000, "8", lambda c, n: c.injection(headers=n)),
        Limit("text before", 128, MIB, "128", lambda c, n: c.binding(prefix="x" * n), is_slow=True),
        Limit("text after", 128, MIB, "128", lambda c, n: c.binding(suffix="x" * n), is_slow=True),
        Limit(
            "policy's period",
            86400,
            10**9,
            "period",
            lambda c, n: c.policy(credential_rate_limit={"requests": 1, "period": f"{n}s"}),
            is_slow=True,
        ),
        Limit("rule_id", 256, MIB, "256", lambda c, n: c.injection(rule_id="x" * n)),
    ],
    "ports.md": [
        Limit(
            "lifetime",
            2592000,
            10**8,
            "lifetime",
            lambda c, n: c.on("previews", port=1, lifetime=f"{n}s"),
            is_slow=True,
        ),
        Limit(
            "httpsPorts",
            128,
            40000,
            "128",
            lambda c, n: c.e2b_create(network={"httpsPorts": [*range(1, n + 1)]}),
            is_slow=True,
        ),
    ],
    "ports.md: A request's or reply's head": [
        Limit(
            "reply's head",
            32 * KIB,
            4 * MIB,
            "head",
            lambda c, n: c.reply("X: ", size=n),
            **OF_GUEST,
        ),
        Limit(
            "reply's headers",
            100,
            4000,
            "100|32768",
            lambda c, n: c.reply(*["Keep-Alive: x"] * (n - 1)),
            **OF_GUEST,
        ),
        Limit(
            "interim replies",
            8,
            10000,
            "interim",
            lambda c, n: c.reply(before="HTTP/1.1 103 X\r\n\r\n" * n),
            **OF_GUEST,
        ),
    ],
    "ports.md: A `/json` reply": [
        Limit("targets", MIB, 9 * MIB, "1 MiB", Client.targets, **OF_GUEST)
    ],
    "secrets.md": [
        Limit("secret's name", 128, MIB, "128", lambda c, n: c.secret(name="x" * n)),
        Limit("secret", 8192, MIB, "8192", lambda c, n: c.secret(value="x" * n)),
        Limit(
            "secret's hosts",
            64,
            10000,
            "64",
            lambda c, n: c.secret(allowed_hosts=[f"h{i}.example.test" for i in range(n)]),
        ),
        Limit(
            "secret's rate",
            10**9,
            2**62,
            "1000000000",
            lambda c, n: c.secret(rate_limit={"requests": n, "period": "1d"}),
        ),
        Limit(
            "secret's period",
            86400,
            10**9,
            "1d",
            lambda c, n: c.secret(rate_limit={"requests": 1, "period": f"{n}s"}),
        ),
    ],
    "templates.md": [
        Limit(
            "digest",
            64,
            MIB,
            "64|template",
            lambda c, n: c.create(template="a@sha256:" + "0" * n),
            is_slow=True,
        )
    ],
    "templates.md: A name": [
        Limit(
            "template's name",
            255,
            MIB,
            "255",
            lambda c, n: c.post(f"{ADMIN}/templates", {"name": "x" * n}),
        ),
        Limit("tag", 128, 30000, "tag", lambda c, n: c.tag("tagged", "x" * n)),
        Limit(
            "description",
            1024,
            MIB,
            "1024",
            lambda c, n: c.post(f"{ADMIN}/templates", {"name": unique(), "description": "x" * n}),
        ),
        Limit("ready_timeout_s", 600, 2**62, "600", lambda c, n: c.build(ready_timeout_s=n)),
    ],
    "templates.md: A pool's VMs": [
        Limit("pool", 1000, 2**62, "1000", lambda c, n: c.pool(target_ready_slots=n)),
        Limit(
            "retained",
            16,
            2**62,
            "16",
            lambda c, n: c.pool(
                "warm-pool-policies", min_ready_slots=0, max_ready_slots=0, retain_releases=n
            ),
        ),
    ],
    "tenancy.md": [
        Limit(
            "password",
            1024,
            MIB,
            "1024",
            lambda c, n: c.user("x" * n),
        ),
        Limit(
            "project's name",
            64,
            MIB,
            "63",
            lambda c, n: c.post(f"{org_path(c.tenant)}/projects", {"name": "x" * n}),
        ),
    ],
    "terminals.md: A terminal": [
        Limit(
            "terminal",
            65535,
            2**62,
            "65535",
            lambda c, n: c.on("terminal-sessions", size={"cols": n, "rows": n}),
        ),
    ],
    "volumes.md: Size": [
        Limit(
            "volume",
            1024,
            2**62,
            "1024",
            lambda c, n: c.post("/v1/volumes", {"size_gib": n}),
            is_slow=True,
        ),
    ],
    "volumes.md: Volumes of a sandbox": [
        Limit("mounts", 4, 5000, "4 items", Client.mount, is_slow=True),
    ],
    "volumes.md: Name": [
        Limit(
            "volume's label", 128, MIB, "128", lambda c, n: c.volume_snapshot("x" * n), is_slow=True
        ),
        Limit(
            "volume's name",
            128,
            MIB,
            "128",
            lambda c, n: c.post("/v1/volumes", {"size_mib": 16, "name": "x" * n}),
        ),
    ],
    "watches.md: Roots": [
        Limit(
            "roots", 16, 10000, "16", lambda c, n: c.on("files:changes_enable", roots=["/mnt"] * n)
        ),
    ],
    "watches.md: Globs": [
        Limit(
            "globs",
            64,
            8000,
            "64",
            lambda c, n: c.on(
                "files:changes_enable",
                roots=["/mnt"],
                include_globs=["x" * 256] * min(n, 64),
                exclude_globs=["x"] * n,
            ),
        ),
        Limit(
            "glob",
            256,
            MIB,
            "256",
            lambda c, n: c.on("files:changes_enable", roots=["/mnt"], include_globs=["*" * n]),
        ),
    ],
}


@pytest.fixture(scope="module")
def client(stack):
    with tenant_with_cleanup(stack) as tenant:
        yield Client(stack, tenant)


@pytest.mark.parametrize(
    "limit",
    [
        pytest.param(limit, id=limit.name, marks=[pytest.mark.slow] * limit.is_slow)
        for limits in TABLE.values()
        for limit in limits
    ],
)
def test_a_request_is_taken_at_the_limit_and_refused_beyond_it(client, limit):
    taken = limit.send(client, limit.most)
    assert taken.status < 300, taken
    client.await_rest()
    for size in (limit.most + limit.slack + 1, limit.far):
        with client.caps(limit.memory_mib):
            assert_refused(limit.send(client, size), limit.cause, limit.status)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cause", "least", "send"),
    [
        ("vcpu", 1, lambda c, n: c.create(resources={"vcpu": n})),
        ("memory_mib", 128, lambda c, n: c.create(resources={"memory_mib": n})),
        ("idle_timeout", 1, lambda c, n: c.create(idle_timeout=f"{n}s")),
        ("interval", 1, lambda c, n: c.act("enable_snapshots", interval=f"{n}s")),
        ("count", 1, lambda c, n: c.act("fork", count=n)),
        ("size_mib", 16, lambda c, n: c.post("/v1/volumes", {"size_mib": n})),
        ("cols", 1, lambda c, n: c.on("terminal-sessions", size={"cols": n, "rows": 1})),
        ("password", 12, lambda c, n: c.user("x" * max(n, 0))),
        ("template", 12, lambda c, n: c.create(template="a@sha256:" + "0" * max(n, 0))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_request_is_taken_at_the_least_and_refused_below_it(client, cause, least, send):
    taken = send(client, least)
    assert taken.status < 300, taken
    client.await_rest()
    for size in (least - 1, -(2**62)):
        with client.caps():
            assert_refused(send(client, size), cause)
