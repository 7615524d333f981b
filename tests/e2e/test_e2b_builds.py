"""Builds of templates by E2B's clients. They share an organization, and so its cache of steps."""

import base64
import hashlib
import hmac
import json
import re
import subprocess

import pytest

import images_support as images
from builds_support import FROM_SEED, submit, write_files
from conftest import managed_stack
from e2b_assets_support import new_team
from registries import git_route
from templates_support import variants

pytestmark = pytest.mark.slow

HUB = "hub.example.test"
REGION = "eu-west-1"
ECR, ECR_API = f"123.dkr.ecr.{REGION}.example.test", f"api.ecr.{REGION}.example.test"
AWS_KEY = ("AKIDTEST", "aws-secret-of-the-test")
ECR_LOGIN = ("AWS", "password-that-ecr-gave")
GCP_KEY = {"type": "service_account", "private_key": "gcp-secret-of-the-test"}
WELL_KNOWN = {
    "library/debian": "stable",
    "library/ubuntu": "latest",
    "library/fedora": "44",
    "library/alpine": "3.24",
    "library/archlinux": "latest",
    "library/python": "3",
    "library/node": "lts",
    "oven/bun": "latest",
}
APPLETS = ("sh", "cat", "chmod", "chown", "cp", "grep", "id", "mkdir", "printf", "sleep", "stat")
# Each notes how it was called, in place of a program that would need a registry of packages.
STAND_IN = '#!/bin/sh\necho "$(id -un) ${0##*/} $*" >>/var/tmp/calls\n'
STAND_INS = ("pip", "npm", "bun", "apt-get", "devcontainer")
FILES = {
    "src/main.py": "main",
    "src/deep/more.py": "more",
    "src/deep/notes.txt": "notes",
    "run.sh": ("#!/bin/sh\n", 0o755),
    "link": ("->", "run.sh"),
    "a.cfg": "a",
    "b.cfg": "b",
}
SHOW = "cd /home/user && find app -printf '%p %y %u %m\\n' | sort && cat app/said /var/tmp/calls"
SHOWN = """\
app d user 755
app/cfg d user 755
app/cfg/a.cfg f user 644
app/cfg/b.cfg f user 644
app/clone d user 755
app/clone/README f user 644
app/link l user 777
app/made d user 700
app/made/to l user 777
app/py d user 755
app/py/deep d user 755
app/py/deep/more.py f user 644
app/py/main.py f user 644
app/said f user 644
app/start.sh f root 700
user /home/user/app it's "so" /home/user/bin
root pip install flask
user npm install left-pad
root bun install -g elysia
root apt-get update
root apt-get install -y jq
"""
SERVER = (
    'python3 -c "import http.server as h, os; word = os.urandom(8).hex().encode(); '
    "h.HTTPServer(('127.0.0.1', 8000), type('H', (h.BaseHTTPRequestHandler,), {'do_GET': "
    'lambda s: (s.send_response(200), s.end_headers(), s.wfile.write(word))})).serve_forever()"'
)
SMALL = {"cpu_count": 1, "memory_mb": 512}


@pytest.fixture(scope="module")
def sdk_stack(first_stack, authority):
    with managed_stack({**authority.settings, "SPACE_DEFAULT_REGISTRY": f"{HUB}/library"}) as stack:
        stack.copy_from(first_stack)
        stack.up()
        yield stack


@pytest.fixture(scope="module")
def team(sdk_stack):
    with new_team(sdk_stack) as made:
        yield made


def signature_of(handler, secret):
    """AWS's version 4, for a request with no query."""
    scope, names = re.search(
        r"Credential=\w+/([^,]+), ?SignedHeaders=([^,]+)", handler.headers["Authorization"]
    ).groups()
    headers = "".join(f"{name}:{handler.headers[name]}\n" for name in names.split(";"))
    request = f"POST\n/\n\n{headers}\n{names}\n{hashlib.sha256(handler.body).hexdigest()}"
    digest = hashlib.sha256(request.encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    signed = f"AWS4-HMAC-SHA256\n{handler.headers['X-Amz-Date']}\n{scope}\n{digest}"
    for part in (*scope.split("/"), signed):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() if scope.endswith(f"/{REGION}/ecr/aws4_request") else None


def ecr_api(handler):
    is_signed = handler.headers["Authorization"].endswith(f"={signature_of(handler, AWS_KEY[1])}")
    if not (is_signed and handler.headers["X-Amz-Target"].endswith(".GetAuthorizationToken")):
        return handler.reply(b'{"__type": "InvalidSignatureException"}', 400)
    token = base64.b64encode(":".join(ECR_LOGIN).encode()).decode()
    return handler.reply(
        json.dumps({"authorizationData": [{"authorizationToken": token}]}).encode()
    )


def wanting(is_right):
    def guard(handler):
        login = base64.b64decode(handler.headers.get("Authorization", " ").split(" ")[1]).decode()
        if login and is_right(*login.split(":", 1)):
            return False
        handler.reply(b"{}", 401, **{"WWW-Authenticate": 'Basic realm="test"'})
        return True

    return guard


@pytest.fixture(scope="module")
def hub(standing_origins, tmp_path_factory):
    """One small image under many names, some of them behind a login; and a git repository."""
    origin = standing_origins.add_origin("hub", HUB, ECR)
    standing_origins.add_origin("ecr", ECR_API).routes["/"] = ecr_api
    apk = images.file("bin/apk", b'#!/bin/sh\necho "$*" >/installed\n', mode=0o755)
    layers = [images.busybox(*APPLETS), images.tar(apk)]
    layout = images.layout_of(layers, User="1234", WorkingDir="/elsewhere")
    for repository, label in WELL_KNOWN.items():
        layout.tags[label] = layout.tags["latest"]
        images.serve_layout(origin, layout, repository)
    for repository, is_right in {
        "closed": lambda *login: login == images.LOGIN,
        "aws": lambda *login: login == ECR_LOGIN,
        "gcp": lambda user, key: user == "_json_key" and json.loads(key) == GCP_KEY,
    }.items():
        images.serve_layout(origin, layout, f"own/{repository}", wanting(is_right))

    root = tmp_path_factory.mktemp("git")
    write_files(root / "repo", {"README": "cloned"})
    who = "-c user.name=Tests -c user.email=tests@example.test"
    script = f"git init -q && git add . && git {who} commit -qm First"
    subprocess.run(script, shell=True, cwd=root / "repo", check=True)
    origin.routes["/git/"] = git_route(root)
    return origin


@pytest.fixture(scope="module")
def tools(team):
    """The template `devcontainer`, built in the native dialect, with the stand-ins."""
    script = "; ".join(
        [
            'printf %s "$0" >/prepare-exec.sh; chmod 755 /prepare-exec.sh',
            *(f"cp /prepare-exec.sh /usr/local/bin/{name}" for name in STAND_INS),
            "install -m 666 /dev/null /var/tmp/calls",
        ]
    )
    steps = [{"run": {"command": ["sh", "-c", script, STAND_IN]}}]
    job = submit(team.api, "devcontainer", recipe={"origin": FROM_SEED, "steps": steps})
    assert job.wait()["state"] == "succeeded"
    return "devcontainer"


def test_python_builds_with_every_kind_of_step(py, team, hub, tools):
    write_files(py.cwd, FILES)

    @team.drive(py).run
    async def _(sdk):
        template = (
            sdk.Template(file_context_path=".")
            .from_template(tools)
            .set_workdir("app")
            .set_envs({"SAYING": 'it\'s "so"', "PATH": "$HOME/bin:$PATH"})
            .copy("src/**/*.py", "py")
            .copy("*.cfg", "cfg")
            .copy_items([{"src": "link", "dest": "./"}])
            .copy("run.sh", "run.sh", user="root", mode=0o700)
            .rename("run.sh", "start.sh")
            .make_dir("made", mode=0o700)
            .make_symlink("../said", "made/to")
            .git_clone(f"http://{HUB}/git/repo", "clone")
            .remove("clone/.git", recursive=True, force=True)
            .run_cmd(["[[ -d made ]]", 'echo "$(id -un) $PWD $SAYING ${PATH%%:*}" | tee said'])
            .pip_install("flask")
            .npm_install("left-pad")
            .bun_install("elysia", g=True)
            .apt_install("jq")
            .set_user("root")
            .set_ready_cmd(sdk.wait_for_file("said"))
        )
        assert len(json.loads(sdk.Template.to_json(template))["steps"]) == 17
        lines = []
        built = await sdk.Template.build(template, "steps", **SMALL, on_build_logs=lines.append)
        assert (built.template_id, built.tags) == ("steps", ["default"])
        assert "published steps@sha256:" in str(lines[-2])
        tags = await sdk.Template.get_tags("steps")
        assert {tag.build_id for tag in tags} == {built.build_id}

    assert team.output("steps", SHOW) == SHOWN
    assert team.output("steps", ["bash", "-l", "-c", "echo ${PATH%%:*}"]) == "/home/user/bin\n"


def test_javascript_builds_with_every_kind_of_step(js, team, hub, tools):
    write_files(js.cwd, FILES)
    team.drive(js).run(
        """
        const template = Template({ fileContextPath: process.cwd() })
            .fromTemplate(tools)
            .setWorkdir('app')
            .setEnvs({ SAYING: `it's "so"`, PATH: '$HOME/bin:$PATH' })
            .copy('src/**/*.py', 'py')
            .copy('*.cfg', 'cfg')
            .copyItems([{ src: 'link', dest: './' }])
            .copy('run.sh', 'run.sh', { user: 'root', mode: 0o700 })
            .rename('run.sh', 'start.sh')
            .makeDir('made', { mode: 0o700 })
            .makeSymlink('../said', 'made/to')
            .gitClone(repository, 'clone')
            .remove('clone/.git', { recursive: true, force: true })
            .runCmd(['[[ -d made ]]',
                'echo "$(id -un) $PWD $SAYING ${PATH%%:*}" | tee said'])
            .pipInstall('flask')
            .npmInstall('left-pad')
            .bunInstall('elysia', { g: true })
            .aptInstall('jq')
            .setUser('root')
            .setReadyCmd(waitForFile('said'))
        assert.equal(JSON.parse(await Template.toJSON(template)).steps.length, 17)
        const lines = []
        const onBuildLogs = (entry) => lines.push(entry.toString())
        await Template.build(template, 'steps:js', { cpuCount: 1, memoryMB: 512, onBuildLogs })
        assert.match(lines.at(-2), /published steps@sha256:/)
        """,
        tools=tools,
        repository=f"http://{HUB}/git/repo",
    )
    assert team.output("steps:js", SHOW) == SHOWN


def assert_pulls(team, stack, hub, count):
    asked = {request.target.partition("/manifests/")[0] for request in hub.requests}
    assert len(asked & {f"/v2/{name}" for name in WELL_KNOWN}) == count
    *account, installed = team.output(
        "image", 'id -un; pwd; stat -c %U "$HOME"; cat /installed'
    ).splitlines()
    assert account == ["user", "/home/user", "user"]
    assert installed.startswith("add --no-cache bash sudo curl git")
    kept = stack.sql("SELECT b::text FROM builds b UNION ALL SELECT l::text FROM build_logs l")
    kept += stack.sql("SELECT a::text FROM audit_events a")
    kept += [stack.log(name) for name in ("api", "scheduler", "store", "broker")]
    for secret in (images.LOGIN[1], AWS_KEY[1], ECR_LOGIN[1], GCP_KEY["private_key"]):
        assert secret not in json.dumps(kept)


def test_python_builds_from_images(py, team, sdk_stack, hub):
    hub.forget()
    login = images.LOGIN

    @team.drive(py).run
    async def _(sdk):
        new = sdk.Template
        templates = [
            new().from_debian_image(),
            new().from_ubuntu_image(),
            new().from_python_image(),
            new().from_node_image(),
            new().from_bun_image(),
            new().from_image(f"{HUB}/own/closed", *login),
            new().from_aws_registry(f"{ECR}/own/aws", *AWS_KEY, REGION),
            new().from_gcp_registry(f"{HUB}/own/gcp", GCP_KEY),
            new().from_dockerfile("FROM debian:stable\n"),
        ]
        if sdk.is_new:
            templates += [new().from_fedora_image(), new().from_alpine_image()]
            templates += [new().from_arch_image()]
        assert new.to_dockerfile(templates[0]) == "FROM debian:stable\n"
        for template in templates:
            await new.build(template, "image", **SMALL)
        with sdk.raises(sdk.BuildException, "ECR refuses.*InvalidSignature"):
            await new.build(
                new().from_aws_registry(f"{ECR}/own/aws", "AKID", "wrong", REGION), "no"
            )
        with sdk.raises(sdk.BuildException, "wants a login"):
            await new.build(new().from_image(f"{HUB}/own/closed"), "no")
        assert not await new.exists("no")

    assert_pulls(team, sdk_stack, hub, 8 if py.is_new else 5)


def test_javascript_builds_from_images(js, team, sdk_stack, hub):
    hub.forget()
    team.drive(js).run(
        r"""
        const [username, password] = login, [accessKeyId, secretAccessKey] = key
        const templates = [
            Template().fromDebianImage(), Template().fromUbuntuImage(),
            Template().fromAlpineImage(), Template().fromArchImage(), Template().fromPythonImage(),
            Template().fromNodeImage(), Template().fromBunImage(), Template().fromFedoraImage(),
            Template().fromImage(`${hub}/own/closed`, { username, password }),
            Template().fromAWSRegistry(`${ecr}/own/aws`, { accessKeyId, secretAccessKey, region }),
            Template().fromGCPRegistry(`${hub}/own/gcp`, { serviceAccountJSON: account }),
            Template().fromDockerfile('FROM debian:stable\n'),
        ]
        assert.equal(Template.toDockerfile(templates[0]), 'FROM debian:stable\n')
        for (const template of templates)
            await Template.build(template, 'image', { cpuCount: 1, memoryMB: 512 })
        """,
        hub=HUB,
        ecr=ECR,
        login=images.LOGIN,
        key=AWS_KEY,
        region=REGION,
        account=GCP_KEY,
    )
    assert_pulls(team, sdk_stack, hub, 8)


def test_python_starts_any_size_from_a_snapshot_with_its_server_running(py, team):
    @team.drive(py).run
    async def _(sdk):
        checks = (
            sdk.wait_for_port(8000),
            sdk.wait_for_url("http://127.0.0.1:8000"),
            sdk.wait_for_process("python3"),
            sdk.wait_for_timeout(1000),
        )
        ready = " && ".join(check.get_cmd() for check in checks)
        template = sdk.Template().from_base_image().set_start_cmd(SERVER, ready)
        logger = sdk.default_build_logger()
        await sdk.Template.build(
            template, "server", cpu_count=3, memory_mb=382, on_build_logs=logger
        )

        said = set()
        for _ in range(2):
            box = await sdk.Sandbox.create("server")
            info = await box.get_info()
            assert (info.template_id, info.cpu_count, info.memory_mb) == ("server", 3, 382)
            said.add((await box.commands.run("nproc; curl -sS 127.0.0.1:8000")).stdout)
            await box.kill()
        # Two boots would have drawn two words.
        assert len(said) == 1 and re.fullmatch("3\n[0-9a-f]{16}", said.pop())

    assert variants(team.api, "server")["server:latest"]["config"]["vcpus"] == 3


def test_javascript_starts_a_server_and_follows_a_build(js, team):
    team.drive(js).run(
        """
        const ready = [waitForPort(8000), waitForURL('http://127.0.0.1:8000'),
            waitForProcess('python3'), waitForTimeout(1000)].map((c) => c.getCmd()).join(' && ')
        const template = Template().fromBaseImage().setStartCmd(server, ready)
        const built = await Template.buildInBackground(template, 'server',
            { tags: ['js'], cpuCount: 3, memoryMB: 382, onBuildLogs: defaultBuildLogger() })
        let status
        while ((status = await Template.getBuildStatus(built)).status === 'building')
            await sleep(200)
        assert.equal(status.status, 'ready')
        const box = await Sandbox.create(`server:${built.buildId}`)
        assert.match((await box.commands.run('curl -sS 127.0.0.1:8000')).stdout, /^[0-9a-f]{16}$/)
        await box.kill()

        const failing = Template().fromBaseImage().skipCache().runCmd('exit 3')
        await raises(BuildError, /exit code 3/,
            Template.build(failing, 'no', { cpuCount: 1, memoryMB: 512 }))
        """,
        server=SERVER,
    )


def test_a_failure_names_its_step_and_the_log_is_read_by_offset(py, team):
    @team.drive(py).run
    async def _(sdk):
        template = sdk.Template().from_base_image().set_envs({"A": "b"})
        template = template.skip_cache().run_cmd("seq 150; echo broken >&2; exit 3")
        built = await sdk.Template.build_in_background(template, "no", **SMALL)
        while (status := await sdk.Template.get_build_status(built)).status == "building":
            await sdk.sleep(0.2)
        assert (status.status, status.reason.step, len(status.log_entries)) == ("error", "2", 100)
        assert "exit code 3" in status.reason.message
        rest = (await sdk.Template.get_build_status(built, logs_offset=100)).log_entries
        numbers = [int(e.message) for e in status.log_entries + rest if e.message.isdigit()]
        assert (numbers, rest[-1].level) == (list(range(1, 151)), "error")

        with sdk.raises(sdk.BuildException, "no template none"):
            await sdk.Template.build(sdk.Template().skip_cache().from_template("none"), "no")


def test_a_start_command_that_fails_fails_the_build(py_one, team):
    @team.drive(py_one).run
    async def _(sdk):
        template = sdk.Template().from_base_image().set_start_cmd("echo why; exit 4", "false")
        with sdk.raises(sdk.BuildException, "why"):
            await sdk.Template.build(template, "late", **SMALL)
        [build] = await sdk.Template.list_builds("late").next_items()
        info = sdk.BuildInfo("late", build.build_id, "late", "late")
        assert (await sdk.Template.get_build_status(info)).reason.step == "finalize"


def test_an_upload_that_is_refused_raises_its_own_exception(py_one, team, sdk_stack):
    write_files(py_one.cwd, {"file": "for no one"})
    full = (
        f"INSERT INTO blobs (id, org_id, size_bytes) VALUES (uuid7(), '{team.tenant.org_id}', 1e12)"
    )
    [[blob]] = sdk_stack.sql(f"WITH made AS ({full} RETURNING id) SELECT id FROM made")

    @team.drive(py_one).run
    async def _(sdk):
        template = sdk.Template(file_context_path=".").from_base_image().copy("file", "/file")
        with sdk.raises(sdk.FileUploadException, "429"):
            await sdk.Template.build(template, "no")

    sdk_stack.sql(f"DELETE FROM blobs WHERE id = '{blob}'")


def test_steps_are_cached_unless_they_are_forced(py_one, team):
    @team.drive(py_one).run
    async def _(sdk):
        async def ran(forces_second=False, **options):
            template = sdk.Template().from_base_image().run_cmd("echo one")
            template = (template.skip_cache() if forces_second else template).run_cmd("echo two")
            lines = []
            await sdk.Template.build(
                template, "cache", **SMALL, on_build_logs=lines.append, **options
            )
            return [line.message for line in lines if line.message in ("one", "two")]

        assert await ran() == ["one", "two"]
        assert await ran(tags=["again"]) == []
        first, second = [t.build_id for t in await sdk.Template.get_tags("cache")][:2]
        assert first != second
        assert await ran(forces_second=True) == ["two"]
        assert await ran(skip_cache=True) == ["one", "two"]


def test_a_template_has_a_new_user_room_on_its_disk_and_a_largest_size(py_one, team):
    @team.drive(py_one).run
    async def _(sdk):
        template = sdk.Template().from_base_image().set_user("builder")
        sizes = {"max_cpu_count": 2, "max_memory_mb": 640, "min_free_disk_mb": 12000}
        await sdk.Template.build(template, "roomy", **SMALL, **sizes)
        with sdk.raises(sdk.SandboxException, "`cpuCount` of at most 2"):
            await sdk.Sandbox.create("roomy", cpu_count=3)
        box = await sdk.Sandbox.create("roomy", cpu_count=2, memory_mb=640)
        script = "id -un; pwd; sudo id -u; nproc; df -m --output=avail / | tail -1"
        *facts, free_mib = (await box.commands.run(script)).stdout.split()
        assert facts == ["builder", "/home/builder", "0", "2"]
        assert 12000 <= int(free_mib) < 14000
        await box.kill()
        info = await sdk.Template.get_info("roomy")
        assert (info.spawn_count, info.default_build.max_memory_mb) == (1, 640)


DEVCONTAINER_CALLS = "root devcontainer build --workspace-folder /srv\n"
DEVCONTAINER_CALLS += "root devcontainer up --workspace-folder /srv\nroot prepare-exec.sh /srv\n"


def test_python_builds_on_a_template_for_dev_containers(py, team, tools):
    @team.drive(py).run
    async def _(sdk):
        template = sdk.Template().from_template(tools).beta_dev_container_prebuild("/srv")
        await sdk.Template.build(template.beta_set_dev_container_start("/srv"), "dev", **SMALL)

    assert team.output("dev", "cat /var/tmp/calls") == DEVCONTAINER_CALLS


def test_javascript_builds_on_a_template_for_dev_containers(js, team, tools):
    team.drive(js).run("""
        const template = Template().fromTemplate('devcontainer').betaDevContainerPrebuild('/srv')
        await Template.build(template.betaSetDevContainerStart('/srv'), 'dev:js',
            { cpuCount: 1, memoryMB: 512 })
    """)
    assert team.output("dev:js", "cat /var/tmp/calls") == DEVCONTAINER_CALLS


def test_the_cli_builds_a_dockerfile_and_writes_programs_that_build(e2b_cli, team):
    dockerfile = "FROM e2bdev/base:latest\nENV WHO=cli\nCOPY note /note\n"
    write_files(e2b_cli.cwd, {"e2b.Dockerfile": dockerfile, "note": "noted"})
    team.drive(e2b_cli).run("template", "create", "cli", "--cpu-count", "1", "--memory-mb", "512")
    assert team.output("cli", 'echo "$WHO $(id -un) $(stat -c %U /note)"') == "cli user root\n"

    e2b_cli.run("template", "migrate", "--name", "cli", "--language", "python-sync")
    assert "e2bdev/base" in (e2b_cli.cwd / "template.py").read_text()
    e2b_cli.run("template", "init", "--name", "fresh", "--language", "python-sync")
    assert (e2b_cli.cwd / "fresh/template.py").exists()
