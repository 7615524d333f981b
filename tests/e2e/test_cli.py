"""The client verbs of the spaceport command, and the example."""

import hashlib
import json
import random
import signal
import socket
import subprocess
import sys

import pytest

from cli_support import (
    NO_SETTINGS,
    SPACEPORT,
    bare,
    ids_named,
    reserve_name,
    running,
    serve_fake_api,
    text,
)
from harness import REPO_DIR, eventually

name = pytest.fixture(reserve_name)
fake_api = pytest.fixture(serve_fake_api)


@pytest.fixture(scope="module")
def box(stack):
    box = text(stack, "create", "-e", "SHARED=from the sandbox")
    yield box
    stack.cli("rm", box)


def test_every_verb_has_help():
    overview = bare("help").stdout.decode().split("\n\n`")[0]
    verbs = [line[2:20].strip() for line in overview.splitlines() if line.startswith("  ")]
    assert {"run", "up", "key create", "version"} <= set(verbs)
    for verb in verbs:
        result = bare("help", *verb.split())
        assert result.returncode == 0
        assert f"spaceport {verb}".encode() in result.stdout
    assert b"-i, --interactive" in bare("exec", "--help").stdout
    assert b"  key rm " in bare("help", "key").stdout == bare("key", "--help").stdout
    assert bare("version").stdout.startswith(b"spaceport 0.")
    assert b"SPACE_API_URL" in bare("settings").stdout


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["craete"], "did you mean `spaceport create`"),
        (["logs"], "did you mean `spaceport output`"),
        (["key"], "create, ls or rm"),
        (["snapshot"], "create, ls, rm or schedule"),
        (["unpause", "box"], "did you mean `spaceport resume`"),
        (["ps"], "`spaceport ls` lists the sandboxes"),
        (["kill", "-s", "TERM", "box"], "--signal needs a PROCESS"),
        (["fork", "-n", "0", "box"], "--count: '0' is not a whole number from 1"),
        (["fork", "-n", "3", "--name", "a", "box"], "one --name for each child"),
        (["build", "."], "did you mean `spaceport template build`"),
        (["create", "--secret", "s,path=/a,path=/b"], "it takes one path"),
        (["timeout", "box", "soon"], "not a duration"),
        (["snapshot", "schedule", "--off", "--every", "1h", "box"], "not both"),
        (["create", "--from-snapshot", "s", "--template", "seed"], "not both"),
        (["create", "--idle-action", "stop"], "needs a time in --idle-timeout"),
        (["create", "--idle-timeout", "1h", "--idle-action", "nap"], "'nap' is not pause"),
        (["create", "--network", "host"], "'host' is not open, none or default"),
        (["create", "--network", "open", "--policy", "p.json"], "not both"),
        (["create", "--policy", "/nonexistent"], "--policy: open /nonexistent"),
        (["create", "--policy", "/dev/zero"], "--policy"),
        (["create", "--allow", "https://a.test/"], "give only its host"),
        (["create", "--profile", "a\r\nX: y"], "'a??X: y' is not made of"),
        (["run", "--rm", "--keep", "true"], "not both"),
        (["create", "--memroy", "1G"], "did you mean --memory"),
        (["create", "--memory", "lots"], "--memory: 'lots' is not a size"),
        (["create", "--cpus", "0.5"], "--cpus"),
        (["run"], "the command to run is missing"),
        (["shell", "box", "python"], "`spaceport exec -it SANDBOX COMMAND`"),
        (["run", "--timeout", "soon", "true"], "not a duration"),
        (["run", "echo", b"\xff"], "not valid UTF-8"),
        (["kill", "-s", "NOPE", "a", "b"], "not a signal"),
        (["ls", "-f", "colour=red"], "must begin with"),
    ],
)
def test_mistakes_are_explained_before_any_request(fake_api, args, message):
    result = bare(*args, SPACE_API_URL=fake_api.url, SPACE_API_TOKEN="t")
    assert (result.returncode, result.stdout, fake_api.requests) == (125, b"", [])
    assert message in result.stderr.decode()


def test_ls_gets_all_pages_and_defuses_their_text(fake_api):
    fake_api.replies += [
        (200, {"data": [{"name": "red\x1b[31m\x9b\nrow"}], "next_cursor": "pc1_a.b"}),
        (200, {"data": [{"name": "second"}], "next_cursor": None}),
    ]
    table = bare("ls", SPACE_API_URL=fake_api.url, SPACE_API_TOKEN="t").stdout.decode()
    assert "cursor=pc1_a.b" in fake_api.requests[1].path
    assert len(table.splitlines()) == 3 and "second" in table
    assert "\x1b" not in table and "\x9b" not in table


def test_a_name_is_found_without_listing_every_sandbox(fake_api):
    found = {"id": "sbx_01900000-0000-7000-8000-db0011112222", "name": "a&b é"}
    fake_api.replies += [(200, {"data": [found]}), (200, found)]
    assert json.loads(bare("inspect", found["name"], **fake_api.env).stdout) == found
    assert fake_api.requests[0].path == "/v1/sandboxes?name=a%26b%20%C3%A9&limit=1000"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_typed_file_may_come_through_a_socket(fake_api, encoding):
    fake_api.replies.append((201, {}))
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall("tökén\r\n".encode(encoding))
        ours.shutdown(socket.SHUT_WR)
        create = [SPACEPORT, "secret", "create", "s", "--host", "a.test"]
        subprocess.run(create, stdin=theirs, env=NO_SETTINGS | fake_api.env, check=True, timeout=60)
    assert fake_api.requests[0].json["value"] == "tökén"


def test_a_passing_failure_is_retried_with_the_same_key(fake_api):
    fake_api.replies += [
        (503, {"code": "service_unavailable", "message": "later", "retryable": True}),
        (202, {"sandbox_id": "sbx_1", "operation_id": "op_1"}),
        (200, {"state": "succeeded"}),
    ]
    # Through the proxy, the request line would hold the whole URL.
    result = bare(
        "create", SPACE_API_URL=fake_api.url, SPACE_API_TOKEN="t", http_proxy=fake_api.url
    )
    assert result.stdout == b"sbx_1\n"
    first, second, _ = fake_api.requests
    assert first.path == "/v1/sandboxes"
    assert first.headers["Idempotency-Key"] == second.headers["Idempotency-Key"] is not None


def test_the_local_key_goes_to_the_local_stack_alone(stack, box, fake_api):
    assert box.encode() in bare("ls", "-q", SPACE_DIR=str(stack.dir)).stdout

    elsewhere = {"SPACE_API_URL": fake_api.url}
    refused = bare("ls", SPACE_DIR=str(stack.dir), **elsewhere)
    assert refused.returncode == 125 and b"SPACE_API_TOKEN" in refused.stderr
    assert box.encode() in bare("ls", "-q", "--dir", stack.dir, **elsewhere).stdout
    assert fake_api.requests == []

    assert b"spaceport up" in bare("ls").stderr


def test_run_prints_the_output_and_leaves_nothing(stack, name):
    result = stack.cli("run", "--name", name, "--", "python3", "-c", "print(6*7)")
    assert (result.stdout, result.stderr) == (b"42\n", b"")
    assert ids_named(stack, name) == []


def test_dockers_spellings_work(stack, name):
    assert text(stack, "run", "--rm", "--name", name, "--workdir", "/etc", "pwd") == "/etc"
    assert text(stack, "ls", "-aq", "-f", f"name={name}") == ""


def test_run_can_keep_the_sandbox(stack, name):
    result = stack.cli("run", "--keep", "--name", name, "sh", "-c", "echo kept >note")
    assert ids_named(stack, name)[0].encode() in result.stderr
    assert text(stack, "exec", name, "cat", "note") == "kept"


def test_run_cleans_up_after_ctrl_c(stack, name):
    with running(stack, "run", "--name", name, "sh", "-c", "echo on; exec sleep 600") as run:
        assert run.stdout.readline() == b"on\n"
        run.send_signal(signal.SIGINT)
        assert run.wait() == 130
    assert ids_named(stack, name) == []


def test_run_cleans_up_after_a_closed_pipe(stack, name):
    with running(stack, "run", "--name", name, "yes") as run:
        assert run.stdout.readline() == b"y\n"
        run.stdout.close()
        assert (run.wait(), run.stderr.read()) == (141, b"")
    assert ids_named(stack, name) == []


def test_a_failed_create_says_why_and_leaves_nothing(stack, name):
    result = stack.cli("create", "--name", name, "--template", "absent", check=False)
    assert result.returncode == 125 and b"absent" in result.stderr
    assert ids_named(stack, name) == []


def test_create_ls_inspect_and_rm(stack, name):
    sizes = ["--cpus", "1", "--memory", "0.5G", "--disk", "8G"]
    first = json.loads(text(stack, "create", "--json", "--name", name, "-l", f"job={name}", *sizes))
    assert first["resources"] == {"vcpu": 1, "memory_mib": 512, "disk_mib": 8192}
    short_id = first["id"][-12:]
    _, row = text(stack, "ls", "-f", f"label=job={name}", "-f", "template=seed").splitlines()
    assert row.split()[:3] == [short_id, name, "running"]
    assert row.split()[4:7] == ["1", "512M", "8G"]
    assert text(stack, "ls", "--json", "-f", f"name={name}", "-f", "state=failed") == "[]"
    for word in (name, short_id, short_id[:8], first["id"][:-2]):
        assert json.loads(text(stack, "inspect", word))["id"] == first["id"]

    second = text(stack, "create", "--name", name)
    refused = stack.cli("rm", name, check=False)
    assert refused.returncode == 125 and b"ambiguous" in refused.stderr
    assert ids_named(stack, name) == [second, first["id"]]

    result = stack.cli("rm", short_id, "absent", second, check=False)
    assert (result.returncode, result.stderr) == (125, b"spaceport: no such sandbox: absent\n")
    assert ids_named(stack, name) == []
    assert text(stack, "rm", "-f", "absent") == ""


def test_exec_passes_on_its_options(stack, box):
    script = 'pwd; id -un; echo "$SHARED,$GIVEN,$MINE,${UNSET-none}"; cat; echo oops >&2; exit 7'
    options = ["-w", "/etc", "-u", "root", "-e", "GIVEN=a=b", "-e", "MINE", "-e", "UNSET"]
    result = stack.cli("exec", *options, box, "sh", "-c", script, env={"MINE": "é"}, check=False)
    assert result.stdout.decode() == "/etc\nroot\nfrom the sandbox,a=b,é,none\n"
    assert (result.returncode, result.stderr) == (7, b"oops\n")


@pytest.mark.parametrize(
    ("args", "code", "message"),
    [
        (["--timeout", "300ms", "sleep", "600"], 124, b"timed out"),
        (["-u", "nemo", "true"], 125, b"nemo"),
        (["-w", "/absent", "true"], 125, b"/absent"),
        (["/etc/passwd"], 126, b"/etc/passwd"),
        (["absent"], 127, b"absent"),
        (["ls | wc"], 127, b"sh -c"),
        (["--detach", "absent"], 127, b"absent"),
        (["sh", "-c", "kill -9 $$"], 137, b""),
    ],
)
def test_exit_codes(stack, box, args, code, message):
    result = stack.cli("exec", box, *args, check=False)
    assert (result.returncode, result.stdout) == (code, b"")
    assert message in result.stderr


def test_output_is_byte_exact(stack, box):
    script = (
        "import random, sys; data = random.Random(1).randbytes(6 << 20);"
        "sys.stdout.buffer.write(data); sys.stderr.buffer.write(data[:99999])"
    )
    data = random.Random(1).randbytes(6 << 20)
    result = stack.cli("exec", box, "python3", "-c", script)
    assert hashlib.sha256(result.stdout).digest() == hashlib.sha256(data).digest()
    assert result.stderr == data[:99999]


def test_a_failed_write_is_our_failure(stack, box):
    for args in (["exec", box, "yes"], ["ls"]):
        with open("/dev/full", "wb") as full:
            result = subprocess.run(
                [SPACEPORT, *args], env=stack.env, stdout=full, stderr=subprocess.PIPE, timeout=60
            )
        assert result.returncode == 125 and b"No space left" in result.stderr
    eventually(lambda: text(stack, "ps", "-q", box) == "")


def test_signals_are_forwarded_and_a_second_one_kills(stack, box):
    script = "trap 'echo caught' TERM; echo on; while :; do sleep 0.5 & wait; done"
    with running(stack, "exec", box, "sh", "-c", script + " 2>/dev/null") as process:
        assert process.stdout.readline() == b"on\n"
        process.terminate()
        assert process.stdout.readline() == b"caught\n"
        # One that follows at once is taken for an echo of the first.
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
        process.terminate()
        assert process.wait() == 143
    eventually(lambda: text(stack, "ps", "-q", box) == "")


def test_detach_ps_output_and_kill(stack, box):
    job = text(stack, "exec", "--detach", box, "sh", "-c", "echo on; exec sleep 600")
    assert text(stack, "ps", "-q", box) == job
    short_id, _, user, command = text(stack, "ps", box).splitlines()[1].split(maxsplit=3)
    assert (user, command) == ("user", "sh -c echo on; exec sleep 600")

    with running(stack, "output", box, short_id) as output:
        assert output.stdout.readline() == b"on\n"
        output.send_signal(signal.SIGINT)
        output.wait()
    assert [p["process_id"] for p in json.loads(text(stack, "ps", "--json", box))] == [job]

    stack.cli("kill", "-s", "TERM", box, short_id)
    eventually(lambda: text(stack, "ps", "-q", box) == "")
    replay = stack.cli("output", box, short_id, check=False)
    assert (replay.returncode, replay.stdout) == (143, b"on\n")

    job = text(stack, "exec", "-d", box, "sleep", "600")
    stack.cli("kill", box, job)
    assert stack.cli("output", box, job, check=False).returncode == 137


def test_a_gap_is_reported(stack, box):
    size = 20 << 20
    job = text(stack, "exec", "-d", box, "head", "-c", str(size), "/dev/zero")
    eventually(lambda: job not in text(stack, "ps", "-q", box))
    result = stack.cli("output", box, job)
    assert 0 < len(result.stdout) < size
    assert result.stderr.count(b"output is missing") == 1


def test_a_stream_outlives_the_api_and_its_token(stack, box):
    script = "seq 1000; until [ -e /tmp/go ]; do sleep 0.1; done; seq 1001 2000; exit 3"
    with running(stack, "exec", box, "sh", "-c", script) as process:
        assert process.stdout.readline() == b"1\n"
        stack.sql("UPDATE attach_tokens SET expires_at = now() - interval '1 minute'")
        stack.kill("api")
        stack.wait_ready()
        stack.cli("exec", box, "touch", "/tmp/go")
        rest, errors = process.communicate()
    assert rest.split() == [b"%d" % number for number in range(2, 2001)]
    assert (process.returncode, errors) == (3, b"")


def test_exec_fails_when_its_sandbox_is_deleted(stack, name):
    stack.cli("create", "--name", name)
    with running(stack, "exec", name, "sh", "-c", "echo on; sleep 600") as process:
        assert process.stdout.readline() == b"on\n"
        stack.cli("rm", name)
        assert process.wait() == 125
        assert b"sandbox" in process.stderr.read()


def test_login_and_keys(stack):
    login = ["login", "--data-plane-url", stack.data_plane_url, stack.api_url]
    assert bare(*login, input=b"wrong\n").returncode == 125
    assert b"spaceport login" in stack.cli("key", "ls", check=False).stderr

    exports = bare(*login, input=f"\ufeff{stack.password} \r\n".encode()).stdout
    variables = subprocess.check_output(["sh", "-c", exports + b"env"], env=NO_SETTINGS, text=True)
    admin = dict(line.split("=", 1) for line in variables.splitlines())
    assert admin["SPACE_DATA_PLANE_URL"] == stack.data_plane_url

    secret = bare("key", "create", "cli-test", **admin).stdout.decode().strip()
    assert b"cli-test" in bare("key", "ls", **admin).stdout
    assert bare("ls", **admin | {"SPACE_API_TOKEN": secret}).returncode == 0
    assert bare("key", "rm", "cli-test", **admin).returncode == 0
    assert bare("ls", **admin | {"SPACE_API_TOKEN": secret}).returncode == 125


def test_the_example(stack):
    before = text(stack, "ls", "-q")
    example = [sys.executable, REPO_DIR / "examples" / "first_sandbox.py"]
    assert subprocess.check_output(example, env=stack.env, timeout=120) == b"6 * 7 = 42\n"
    assert text(stack, "ls", "-q") == before


def test_the_example_deletes_a_sandbox_that_failed_to_start(fake_api):
    failed = {"kind": "create_sandbox", "state": "failed", "terminal_error": "no memory"}
    fake_api.replies += [
        (202, {"sandbox_id": "sbx_1", "operation": failed}),
        (202, {"operation": {"state": "succeeded"}}),
    ]
    env = dict.fromkeys(["SPACE_API_URL", "SPACE_DATA_PLANE_URL", "SPACE_API_TOKEN"], fake_api.url)
    example = [sys.executable, REPO_DIR / "examples" / "first_sandbox.py"]
    result = subprocess.run(example, env=env, capture_output=True, timeout=60)
    assert result.returncode == 1 and b"no memory" in result.stderr
    assert [request.command for request in fake_api.requests] == ["POST", "DELETE"]
