"""`spaceport up`, `down`, `status`, `env` and `doctor`, and the supervisor."""

import json
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness import BIN_DIR, BUILD_DIR, RUNTIME, SERVICES, UNITS, VMM, eventually, free_port, host
from harness.vms import fill_pool, free_bytes

SMALL = {"SPACE_WARM_POOL_SIZE": 0}
SOME_USER = 64000


def pids(stack):
    return {unit["name"]: unit["pid"] for unit in stack.status()["services"]}


def environment(pid):
    entries = Path(f"/proc/{pid}/environ").read_bytes().decode().split("\0")
    return dict(entry.split("=", 1) for entry in entries if entry)


def refusal(stack, *args, env=None):
    """What an `up` that must fail says."""
    result = stack.cli("up", "--detach", *stack.args, *args, env=env, check=False)
    assert result.returncode != 0
    return result.stderr.decode()


def start_in_foreground(stack):
    return subprocess.Popen(
        [BIN_DIR / "spaceport", "up", *stack.args],
        env={**stack.env, **{name: str(value) for name, value in stack.settings.items()}},
        stderr=subprocess.PIPE,
        text=True,
    )


def read_until(process, text):
    assert any(text in line for line in process.stderr)


def test_status_lists_every_unit_and_the_runtime(stack):
    status = stack.status()
    assert status["state"] == "running"
    assert status["runtime"] == RUNTIME
    assert [(unit["name"], unit["state"]) for unit in status["services"]] == [
        (name, "running") for name in UNITS
    ]
    assert set(pids(stack).values()) <= set(stack.processes())
    assert (b"not a security boundary" in stack.cli("status").stdout) == (VMM == "qemu")


def test_env_gives_a_shell_a_working_key(stack):
    script = 'eval "$("$0" env --dir "$1")" && "$0" ls >/dev/null && echo "$SPACE_DATA_PLANE_URL"'
    printed = subprocess.check_output(
        ["/bin/sh", "-c", script, BIN_DIR / "spaceport", stack.dir],
        env={"SPACE_DIR": "/nonexistent"},
        text=True,
    )
    assert printed == stack.data_plane_url + "\n"


def test_a_second_up_changes_nothing(stack):
    before = pids(stack), stack.token, stack.sql("SELECT count(*) FROM api_keys")
    assert b"up already" in stack.up().stderr
    assert "take it down" in refusal(stack, "--port", free_port())
    assert (pids(stack), stack.token, stack.sql("SELECT count(*) FROM api_keys")) == before


def test_each_unit_is_its_own_user_without_privilege(stack):
    users = set()
    for name, pid in pids(stack).items():
        threads = [host.process_status(int(task)) for task in os.listdir(f"/proc/{pid}/task")]
        for thread in filter(None, threads):
            (user,) = set(thread["Uid"].split())
            assert stack.uid_base < int(user) < stack.uid_base + 16384, name
            assert "0" not in (thread["Gid"] + " " + thread["Groups"]).split(), name
            assert int(thread["CapEff"], 16) == int(thread["CapPrm"], 16) == 0, name
            assert thread["NoNewPrivs"] == "1", name
            assert name not in SERVICES or thread["Seccomp"] == "2", name
            users.add(user)
    assert len(users) == len(UNITS)

    as_root = {
        os.path.basename(os.readlink(f"/proc/{pid}/exe"))
        for pid in stack.processes()
        if host.process_status(pid).get("Uid", "").startswith("0\t")
    }
    assert as_root == {
        "spaceport-supervisor",
        "spaceport-gateway-helper",
        "spaceport-vm-manager-helper",
    }


@pytest.mark.parametrize(
    "caller, reachable",
    [
        ("api", {"postgres", "redis", "vm-manager", "broker", "store"}),
        ("scheduler", {"postgres", "redis", "vm-manager", "store", "broker"}),
        ("vm-manager", {"store", "gateway", "broker"}),
        ("store", set()),
        ("gateway", {"broker-gateway"}),
        ("broker", {"postgres", "redis", "broker-gateway"}),
    ],
)
def test_a_service_reaches_only_the_sockets_that_it_calls(stack, caller, reachable):
    status = host.process_status(stack.pid(caller))
    places = [*UNITS, "broker-gateway"]
    opened = subprocess.run(
        ["/bin/sh", "-c", 'for unit; do test -x "$unit" && echo "$unit"; done', "sh", *places],
        cwd=stack.run_dir,
        user=int(status["Uid"].split()[0]),
        group=int(status["Gid"].split()[0]),
        extra_groups=[int(group) for group in status["Groups"].split()],
        capture_output=True,
        text=True,
    )
    assert set(opened.stdout.split()) == reachable | {caller}


def test_database_passwords_reach_only_api_scheduler_and_broker(stack):
    secrets = json.loads((stack.dir / "secrets.json").read_text())
    for key in ("postgres", "redis", "tokens"):
        secret = secrets[key]
        holders = set()
        for name in ("supervisor", *UNITS):
            process = Path(f"/proc/{stack.pid(name)}")
            assert secret.encode() not in (process / "cmdline").read_bytes()
            assert secret not in stack.log(name)
            if secret.encode() in (process / "environ").read_bytes():
                holders.add(name)
        assert holders == ({"api"} if key == "tokens" else {"api", "scheduler", "broker"})
    for name in (
        "secrets.json",
        "access.json",
        "admin-password",
        "broker.key",
        "logs",
        "objects",
        "pool.img",
    ):
        path = stack.dir / name
        assert not path.exists() or path.stat().st_mode & 0o077 == 0, name
    assert stack.sql("SHOW is_superuser; SHOW fsync; SHOW listen_addresses") == [
        ["off"],
        ["on"],
        [""],
    ]


def test_every_service_serves_metrics(stack):
    for service in SERVICES:
        assert "# TYPE" in stack.metrics(service)


def test_a_full_log_is_rotated(stack):
    log = stack.dir / "logs/redis.log"
    with log.open("a") as writer:
        writer.write(("x" * 1023 + "\n") * 8192 + "last line\n")
    eventually(lambda: log.stat().st_size < 1 << 20)
    assert "last line\n" in log.with_suffix(".log.1").read_text()
    log.with_suffix(".log.1").unlink()


def test_whatever_is_killed_comes_back(new_stack):
    stack = new_stack(env=SMALL)
    sandbox = stack.api.create()
    stack.api.run(sandbox, "echo kept >/tmp/note")
    segments = Path("/proc/sysvipc/shm").read_text()

    # A backend that cannot notice the postmaster's end must not keep the next one from starting.
    backend = int(stack.sql("SELECT pid FROM pg_stat_activity WHERE datname IS NULL")[0][0])
    os.kill(backend, signal.SIGSTOP)
    for unit in UNITS:
        killed = stack.kill(unit)
        eventually(lambda unit=unit, killed=killed: stack.pid(unit) != killed)
    stack.wait_ready()
    assert backend not in stack.processes()
    assert all(unit["restarts"] >= 1 for unit in stack.status()["services"])

    stack.kill("supervisor")
    stack.kill("api")
    assert stack.status()["state"] == "unsupervised"
    assert stack.cli("status", check=False).returncode == 1
    assert b"supervisor is gone" in stack.up().stderr
    assert stack.api.run(sandbox, "cat /tmp/note").stdout == b"kept\n"

    for victim in ("supervisor", "postgres", "vm-manager", "gateway"):
        stack.kill(victim)
    assert VMM in " ".join(stack.processes().values())
    assert b"cannot say how many" in stack.down("--force").stderr
    assert Path("/proc/sysvipc/shm").read_text() == segments


def test_down_leaves_nothing_and_up_brings_the_data_back(new_stack):
    stack = new_stack(env={"SPACE_WARM_POOL_SIZE": 1}, name='it\'s a "stack" ' + "é" * 100)
    sandbox = stack.api.create(name="before")
    access = stack.api_url, stack.token
    processes = stack.processes()
    assert {"processes", "mounts", "cgroups", "runtime directory"} <= set(stack.remains())
    assert any("/slots/" in point for point in host.mounts(stack.run_dir))

    assert b"Suspending 1 sandbox" in stack.down().stderr
    assert stack.status()["state"] == "down"
    assert b"down already" in stack.down().stderr
    processes.pop(next(pid for pid, name in processes.items() if name == "spaceport-super"))
    assert [pid for pid in processes if host.process_status(pid)] == []
    assert '"level":"warn"' not in stack.log("supervisor")

    # The ports are remembered, and the password is needed no more.
    (stack.dir / "admin-password").write_text("not the password\n")
    stack.args = []
    stack.up()
    assert (stack.api_url, stack.token) == access
    assert stack.api.get(sandbox)["state"] == "running"
    assert stack.api.run(stack.api.create(), "echo again").stdout == b"again\n"


def test_a_copy_runs_beside_its_original(new_stack):
    original = new_stack(env=SMALL)
    original.down()
    copy = new_stack(env=SMALL, start=False)
    subprocess.run(["cp", "-a", original.dir, copy.dir], check=True)
    original.up()
    copy.up()
    assert copy.run_dir != original.run_dir
    assert copy.uid_base != original.uid_base

    theirs = original.api.create()
    assert copy.api.run(copy.api.create(), "echo copy").stdout == b"copy\n"
    assert copy.api.request("GET", f"/v1/sandboxes/{theirs}").status == 404

    # A stack follows its directory, and does not need it to go down.
    renamed = copy.dir.rename(copy.dir.with_name("renamed"))
    assert b"(running)" in copy.cli("status", "--dir", renamed).stdout
    assert "renamed, and is still up" in refusal(copy)
    assert b"give its new path" in copy.cli("down", check=False).stderr
    assert b"(running)" in copy.cli("status", "--dir", renamed).stdout
    shutil.rmtree(renamed)
    copy.down()
    assert original.api.run(theirs, "echo original").stdout == b"original\n"


def test_ctrl_c_takes_a_foreground_stack_down(new_stack, first_stack):
    stack = new_stack(env=SMALL, start=False)
    stack.copy_from(first_stack)
    with start_in_foreground(stack) as up:
        try:
            read_until(up, "Ctrl-C")
            stack.refresh()
            stack.kill("supervisor")
            read_until(up, "Sandboxes run in")
            assert stack.api.run(stack.api.create(), "true").exit_code == 0
        finally:
            up.send_signal(signal.SIGINT)
        said = up.stderr.read()
        assert "Suspending 1 sandbox" in said
        assert "is down" in said
    assert up.returncode == 0
    assert not stack.remains()


def test_an_interrupted_up_leaves_nothing(new_stack):
    stack = new_stack(start=False)
    with start_in_foreground(stack) as up:
        read_until(up, "Creating")
        up.terminate()
        assert "interrupted" in up.stderr.read()
    stack.refresh()
    assert up.returncode == 1
    assert not stack.remains()


def test_settings_reach_their_readers_and_the_key_reaches_the_sudo_user(new_stack):
    settings = {"SPACE_SPARE_SLOTS": 1, "SPACE_SPARE_SLOT": 2, "SPACE_POOL_DIR": "/nonexistent"}
    stack = new_stack(env={**SMALL, **settings, "SUDO_UID": SOME_USER}, start=False)
    stack.dir.parent.chmod(0o755)
    relative = os.path.relpath(stack.dir)
    stack.args += ["--dir", relative, "--pool-size", "3G"]
    said = stack.up().stderr.decode()
    assert "SPACE_SPARE_SLOT is not a setting" in said
    assert "SPACE_POOL_DIR is ignored" in said
    assert environment(stack.pid("gateway"))["SPACE_SPARE_SLOTS"] == "1"
    assert not {"SPACE_SPARE_SLOTS", "SUDO_UID", "HOME"} & set(environment(stack.pid("api")))

    program = shutil.copy(BIN_DIR / "spaceport", stack.dir.parent)

    def run_as(user, verb):
        env = {"SPACE_DIR": str(stack.dir)}
        return subprocess.run([program, verb], user=user, env=env, cwd="/", capture_output=True)

    assert run_as(SOME_USER, "ls").returncode == 0
    assert run_as(SOME_USER, "status").returncode == 0
    assert b"use sudo" in run_as(SOME_USER, "down").stderr
    assert b"use sudo" in run_as(SOME_USER + 1, "env").stderr

    assert shutil.disk_usage(stack.pool_dir).total == 3 << 30
    stack.down()
    assert "cannot shrink" in refusal(stack, "--pool-size", "2G")
    stack.args += ["--pool-size", "4G"]
    stack.up()
    assert shutil.disk_usage(stack.pool_dir).total == 4 << 30


def test_a_directory_on_btrfs_needs_no_loop_device(stack, new_stack):
    inner = new_stack(env=SMALL, start=False)
    inner.dir = stack.pool_dir / "inner"
    inner.env["SPACE_DIR"] = str(inner.dir)
    try:
        inner.up()
        assert not host.loop_devices(inner.dir)
        assert inner.pool_dir.samefile(inner.dir / "pool")
        assert inner.api.run(inner.api.create(), "echo btrfs").stdout == b"btrfs\n"
    finally:
        inner.down("--discard")
        for sealed in inner.dir.glob("pool/store/*/*/"):
            subprocess.run(["btrfs", "subvolume", "delete", sealed], capture_output=True)
        shutil.rmtree(inner.dir)


@pytest.mark.parametrize(
    "name, value, hint",
    [
        ("SPACE_WARM_POOL_SIZE", "many", "SPACE_WARM_POOL_SIZE"),
        ("SPACE_LOG_LEVEL", "loud", "SPACE_LOG_LEVEL"),
        ("SPACE_EGRESS_PROFILES", "{", "SPACE_EGRESS_PROFILES"),
        ("SPACE_IMAGE_DIR", "/nonexistent", "lacks vmlinux"),
        ("SPACE_QEMU_BIN", "/nonexistent", "SPACE_QEMU_BIN"),
        ("SPACE_ALLOW_EMULATION", "0", "SPACE_ALLOW_EMULATION"),
    ],
)
def test_a_bad_setting_is_refused_before_anything_is_made(new_stack, name, value, hint):
    stack = new_stack(start=False)
    assert hint in refusal(stack, env={name: value, "SPACE_RUNTIME": "qemu"})
    assert not stack.dir.exists()


@pytest.mark.parametrize("option", ["--port", "--data-port"])
def test_a_taken_port_is_refused_before_anything_is_made(new_stack, option):
    stack = new_stack(start=False)
    port = free_port()
    with socket.create_server(("127.0.0.1", port)):
        assert f"port {port} is in use; choose another with {option}" in refusal(
            stack, option, port
        )
    assert not stack.dir.exists()


def test_a_directory_with_other_files_of_our_names_is_refused(new_stack):
    stack = new_stack(start=False)
    (stack.dir / "postgres").mkdir(parents=True)
    assert "no stack.json" in refusal(stack)
    assert os.listdir(stack.dir) == ["postgres"]
    for verb in ("status", "env"):
        assert b"there is no stack" in stack.cli(verb, check=False).stderr


def test_a_service_that_cannot_start_is_quoted_and_nothing_is_left(new_stack, tmp_path):
    for image in (BUILD_DIR / "guest").iterdir():
        (tmp_path / image.name).symlink_to(image)
    (tmp_path / "hollow.ext4").touch()
    stack = new_stack(start=False)
    said = refusal(stack, env={"SPACE_IMAGE_DIR": tmp_path})
    assert "hollow.ext4: it is empty" in said
    assert "store exited with status" in said
    stack.refresh()
    assert not stack.remains()


@pytest.mark.slow
def test_a_node_that_cannot_boot_a_guest_fails_up_with_its_problem(new_stack, tmp_path):
    for name in ("modules.cpio", "agent.cpio", "seed.ext4"):
        (tmp_path / name).symlink_to(BUILD_DIR / "guest" / name)
    (tmp_path / "vmlinux").write_text("not a kernel\n")
    stack = new_stack(start=False)
    # Under Firecracker the probe fails first, and the node does not start at all.
    settings = {"SPACE_IMAGE_DIR": tmp_path, "SPACE_RUNTIME": "qemu"}
    last_line = refusal(stack, env=settings).splitlines()[-1]
    assert "did not become ready" in last_line
    assert "kernel" in last_line
    stack.refresh()
    assert not stack.remains()


def test_doctor_names_a_remedy_for_each_lack(new_stack, tmp_path):
    stack = new_stack(start=False)
    report = json.loads(stack.cli("doctor", "--json").stdout)
    assert report["ok"]
    names = {check["name"] for check in report["checks"]}
    assert {"btrfs", "cgroups", "images", "kvm", "nftables", "postgresql", "tun"} <= names
    assert {"objects", "broker-key", "tproxy"} <= names

    key = tmp_path / "broker.key"
    key.touch()
    key.chmod(0o644)
    assert b"open to other users" in stack.cli("doctor", env={"SPACE_BROKER_KEY_FILE": key}).stdout

    program = shutil.copy(BIN_DIR / "spaceport", tmp_path)
    alone = subprocess.run([program, "doctor", "--json"], env=stack.env, capture_output=True)
    assert alone.returncode == 1
    failed = {c["name"]: c for c in json.loads(alone.stdout)["checks"] if c["status"] == "fail"}
    assert set(failed) == {"services", "images"}
    assert "spaceport-api" in failed["services"]["detail"]
    assert "build-images" in failed["images"]["remedy"]


@pytest.mark.slow
def test_a_pool_that_data_has_filled_has_room_for_metadata(new_stack):
    stack = new_stack(args=["--pool-size", "32G"])
    # While it fills btrfs often adds a chunk by itself, so the rest could pass by luck.
    chunks = subprocess.check_output(["btrfs", "filesystem", "df", stack.pool_dir], text=True)
    assert "Metadata, single: total=256.00MiB" in chunks, chunks
    fill_pool(stack, 48)
    for number in range(10000):
        (stack.pool_dir / f"link{number}").symlink_to("x" * 3000)
    assert free_bytes(stack) > 0


@pytest.mark.slow
def test_a_stack_whose_pool_is_full_comes_up_and_can_delete(new_stack):
    stack = new_stack({"SPACE_WARM_POOL_SIZE": 1}, ["--pool-size", "3G"])
    sandbox = stack.api.create()
    stack.down()
    stack.up()
    ballast = fill_pool(stack, 100)
    stack.down()
    stack.up()
    stack.api.delete(sandbox)
    ballast.unlink()
    eventually(lambda: free_bytes(stack) > 1 << 30)
    assert stack.api.run(stack.api.create(), "echo hi").stdout == b"hi\n"
