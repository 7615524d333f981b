"""The limits that take more than one request to reach, or have no exact edge."""

import base64
import contextlib
import hashlib
import json
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest

from api_support import SSE, administrator, connect, follow, replica
from builds_support import submit
from cli_support import running
from e2b_control_support import Control, e2b_id
from e2b_envd_support import Envd, running_envd
from files_support import Files, b64, member, pack, unpack
from harness import eventually, host, rpc
from images_support import Importer, Layout, compress, directory, file, hardlink, layout_of, tar
from limits_support import KIB, MIB, Caps, assert_refused, entries, filled, flood
from templates_support import tag
from tenancy_support import ADMIN, log_in
from terminals_support import attached, write_stdin

slow = pytest.mark.slow


@pytest.fixture
def caps(stack):
    return Caps(stack)


@pytest.fixture(scope="module")
def files(stack):
    sandbox = stack.api.create()
    yield Files(stack.api, sandbox)
    stack.api.delete(sandbox)


def test_a_sandbox_and_a_command_at_every_limit_at_once_run(tenant):
    def variables(prefix):
        return {f"{prefix}{number:03}": "x" * 252 for number in range(256)}

    metadata = filled(16 * KIB, 256)
    box = tenant.api.create(name="x" * 256, env=variables("a"), metadata=metadata)
    argv = ["sh", "-c", "echo $# ${#a255} ${#b255}", *["x" * 63] * 4093]
    assert tenant.api.run(box, argv, env=variables("b")).stdout == b"4092 252 252\n"
    assert tenant.api.get(box)["metadata"] == metadata


def test_templates_tags_and_releases_number_1000_each(stack, tenant, caps):
    api = tenant.api
    tag(api, "full", "seed").expect(200)
    tag(api, "other", "seed").expect(200)
    of = f"FROM templates t, generate_series(1, 998) n WHERE org_id = '{tenant.org_id}'"
    stack.sql(
        "INSERT INTO template_tags (template_id, name, tag, digest) SELECT id, name, n,"
        f" (SELECT digest FROM template_releases WHERE template_id = t.id) {of} AND name = 'full';"
        "INSERT INTO templates (org_id, name)"
        f" SELECT org_id, n {of} AND name = 'full' AND n < 998;"
    )
    try:
        for target, cause in (("full:{}", "1000 tags"), ("{}", "1000 templates")):
            tag(api, target.format("last"), "seed").expect(200)
            flood(caps, lambda target=target: tag(api, target.format("more"), "seed"), cause)
        stack.sql(
            "INSERT INTO template_releases (template_id, name, digest, size_bytes)"
            f" SELECT id, name, lpad(n::text, 64, '0'), 0 {of.replace('998', '1000')}"
            " AND name = '1'"
        )
        flood(caps, lambda: tag(api, "1", "seed"), "1000 releases")
        assert api.request("DELETE", f"/v1/templates/1/releases/{1:064}").status == 204
        tag(api, "1", "seed").expect(200)
    finally:
        stack.sql(f"DELETE FROM templates WHERE org_id = '{tenant.org_id}'")


@slow
def test_63_pools_can_be_enabled(new_stack):
    stack = new_stack({"SPACE_WARM_POOL_SIZE": 0})
    operator = administrator(stack)

    def put(memory_mib, count):
        body = {"template_name": "seed", "vcpu": 1, "memory_mib": memory_mib}
        body.update(min_ready_slots=0, max_ready_slots=0, retain_releases=count)
        return operator.request("PUT", f"{ADMIN}/warm-pool-policies", body)

    for number, count in enumerate([16, 16, 16, 15]):
        put(128 + number, count).expect(200)
    for count in (1, 16):
        flood(Caps(stack), lambda count=count: put(256, count), "63 pools")


def test_an_organization_has_32_open_builds_and_a_build_5_attempts(stack, tenant, caps):
    """No scheduler takes a build that another seems to hold."""

    def hold(count, attempts=0):
        stack.sql(
            "INSERT INTO builds (id, org_id, template_name, is_shared, plan, options, tags,"
            " step_count, attempts, held_until) SELECT uuid7(), "
            f"'{tenant.org_id}', 'held', false, '{{}}', '{{}}', '{{}}', 0, {attempts}, 'infinity'"
            f" FROM generate_series(1, {count})"
        )

    body = {"dockerfile": "FROM missing"}
    held = f"org_id = '{tenant.org_id}' AND template_name = 'held'"
    try:
        hold(1, attempts=4)
        stack.sql(f"UPDATE builds SET held_until = NULL WHERE {held}")
        ended = f"SELECT attempts, error FROM builds WHERE {held} AND completed_at IS NOT NULL"
        [[attempts, error]] = eventually(lambda: stack.sql(ended))
        assert attempts == "5" and "interrupted" not in error
        stack.sql(f"DELETE FROM builds WHERE {held}")

        hold(31)
        submit(tenant.api, **body).wait()
        hold(1, attempts=5)
        flood(caps, lambda: tenant.api.request("POST", "/v1/templates/a/builds", body), "32 of")
        stack.sql(f"UPDATE builds SET held_until = NULL WHERE {held} AND attempts = 5")
        query = f"SELECT error FROM builds WHERE {held} AND completed_at IS NOT NULL"
        assert eventually(lambda: stack.sql(query)) == [["the build was interrupted 5 times"]]
    finally:
        stack.sql(f"DELETE FROM builds WHERE {held} AND held_until = 'infinity'")


@slow
def test_a_build_has_256_variables_of_48_kib(tenant, caps):
    def build(variables):
        recipe = {"origin": {"from_template": {"base": "seed"}}}
        recipe["steps"] = [{"env": {"vars": variables}}]
        return submit(tenant.api, recipe=recipe).wait()

    assert build({"PATH": "/bin", **entries(255, "x" * 170)})["error"] is None
    for variables, cause in [
        (entries(257), "256 variables"),
        (entries(10000), "256 variables"),
        (entries(49, "x" * KIB), "48 KiB"),
        (entries(100, "x" * 10000), "KiB|bytes"),
    ]:
        with caps():
            assert re.search(cause, build(variables)["error"] or "")


def test_an_organization_has_10000_blobs_and_an_api_takes_32_at_once(stack, tenant, caps):
    def upload():
        return tenant.api.request("POST", "/v1/blobs", body=os.urandom(8))

    head = (
        f"POST /v1/blobs HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {tenant.api.token}\r\n"
        "Content-Length: 9\r\n\r\n"
    )
    own = f"FROM blobs WHERE org_id = '{tenant.org_id}'"
    with contextlib.ExitStack() as uploads:
        for _ in range(32):
            uploads.enter_context(connect(stack.api_url, head.encode()))
        eventually(lambda: stack.sql(f"SELECT count(*) {own}") == [["32"]])
        flood(caps, upload, "32 blobs")
    eventually(lambda: not stack.sql(f"SELECT 1 {own}"))

    stack.sql(
        "INSERT INTO blobs (id, org_id, sha256) SELECT uuid7(), "
        f"'{tenant.org_id}', lpad(n::text, 64, '0') FROM generate_series(1, 9999) n"
    )
    try:
        upload().expect(201)
        flood(caps, upload, "10000")
    finally:
        stack.sql(f"DELETE {own} AND size_bytes = 0")


@slow
@pytest.mark.parametrize(
    "most, far, cause, make",
    [
        (256, 2000, "256 layers", lambda n: layout_of([tar(file("a"))] * n).archive()),
        (255, 100_000, "255|4095", lambda n: tar(file("x" * n))),
        (4095, 100_000, "4095", lambda n: tar(file(("x" * 199 + "/") * 20 + "y" * (n - 4000)))),
        (1024, 2000, "deep", lambda n: tar(directory("d/" * n))),
        (
            65000,
            70000,
            "65000",
            lambda n: tar(file("a"), *(hardlink(f"{i}", "a") for i in range(n - 1))),
        ),
    ],
    ids=["layers", "name", "path", "depth", "links"],
)
def test_an_image_is_imported_at_each_limit_and_refused_beyond_it(
    stack, caps, most, far, cause, make
):
    with contextlib.closing(Importer(stack)) as importer:
        assert importer(make(most))["disk"].exists()
        for archive in (make(most + 1), make(far)):
            with caps(memory_mib=256):
                assert re.search(cause, str(importer.refusal(archive)))


@slow
def test_an_images_configuration_and_a_files_attributes_are_bounded(stack, caps):
    def with_attribute(size):
        return tar(file("a", xattrs={"user.a": b"x" * size}))

    def with_label(size):
        return layout_of([tar(file("a"))], Labels={"a": "x" * size}).archive()

    def with_annotation(size):
        layout = Layout()
        manifest = json.loads(layout.blobs[layout.image([tar(file("a"))])["digest"]])
        manifest["annotations"] = {"a": "x" * size}
        layout.tags["latest"] = layout.put(manifest["mediaType"], manifest)
        return layout.archive()

    with contextlib.closing(Importer(stack)) as importer:
        for make, under, far, cause in [
            (with_attribute, 4000, 500_000, "attribute"),
            (with_label, 4 * MIB - KIB, 16 * MIB, "4 MiB"),
            (with_annotation, 4 * MIB - KIB, 16 * MIB, "4 MiB"),
        ]:
            assert importer(make(under))["disk"].exists()
            # The blob passes through the store twice, in parts that ASan keeps.
            with caps(memory_mib=192):
                assert cause in str(importer.refusal(make(far)))


def test_the_headers_of_a_tar_entry_have_1_mib(files, caps):
    def put(size):
        return files.put("/tmp", pack(member("a", pax_headers={"comment": "x" * size})), "/tar")

    put(MIB - 4 * KIB).expect(200)
    with caps():
        assert_refused(put(32 * MIB), "1 MiB|header|attribute")


@slow
def test_a_generated_file_has_8_mib(files, caps):
    assert len(files.read("/proc/kallsyms", user="root")) > MIB
    with caps():
        assert_refused(files.get("/proc/1/pagemap", user="root"), "8 MiB")


@slow
def test_long_names_end_a_list_and_make_hard_links_copies(files, caps):
    """Each path has 3,800 bytes, so 2,200 of them are just under 8 MiB, and 500 under 2 MiB."""
    deep = "/dev/shm/long" + f"/{'d' * 251}" * 15

    def link(first, last):
        script = f"for n in range({first}, {last}): open(str(n), 'w'); os.link(str(n), f'{{n}}.')"
        files.sh(["python3", "-Sc", f"import os\n{script}"], cwd=deep)

    def links_in_tar():
        found = unpack(files.read(deep, route="/tar")).values()
        return sum(info.islnk() for info, _ in found), len(found)

    files.ok("mkdir", path=deep)
    link(0, 500)
    assert links_in_tar() == (500, 1001)
    link(500, 1100)
    assert len(files.names(deep)) == 2200
    link(1100, 2500)
    with caps():
        assert_refused(files.call("list", path=deep), "8 MiB")
        links, count = links_in_tar()
    assert 500 <= links <= 2500 and count == 5001
    files.ok("remove", path="/dev/shm/long", recursive=True)


@slow
def test_a_sandbox_has_64_polled_watchers(stack, caps):
    with running_envd(stack) as envd:

        def create():
            return envd.filesystem("CreateWatcher", {"path": "/mnt"})

        watchers = [create().expect(200) for _ in range(64)]
        flood(caps, create, "64")
        envd.filesystem("RemoveWatcher", watchers[0]).expect(200)
        create().expect(200)


def test_an_e2b_page_has_100_items(stack, tenant):
    control = Control(stack, tenant)
    stack.sql(
        "INSERT INTO sandboxes (id, org_id, state, template, vcpus, memory_mib, disk_mib) "
        f"SELECT uuid7(), '{tenant.org_id}', 'suspended', 'seed', 1, 1, 1 "
        "FROM generate_series(1, 101)"
    )
    try:
        assert [len(control.ids(f"limit={n}")) for n in (99, 100, 2**31 - 1)] == [99, 100, 100]
    finally:
        stack.sql(f"DELETE FROM sandboxes WHERE org_id = '{tenant.org_id}'")


@slow
def test_guessing_at_signed_urls_is_throttled(stack, tmp_path):
    with replica(stack, tmp_path) as api, ThreadPoolExecutor(8) as pool:

        def guess(_):
            return api.request("GET", "/files?path=a&signature=v1_x", token=None)

        assert guess(0).status == 401
        refused = eventually(lambda: [r for r in pool.map(guess, range(200)) if r.status != 401])
        assert_refused(refused[0], "too many signed URLs", 429)


def test_a_process_remembers_its_latest_32_keys(stack, files):
    handle = stack.api.command(files.sandbox, ["wc", "-c"], stdin=True)

    def write(*keys):
        for key in keys:
            write_stdin(stack.api, handle, b"x", key=f"{key}").expect(200)

    write(*range(32), 0, 32, 1)
    write_stdin(stack.api, handle, b"", "?close=true").expect(200)
    with stack.api.events(handle) as events:
        output = next(event for event in events if event.type == "stdout")
    assert base64.b64decode(output.data["data_base64"]) == b"34\n"


@slow
def test_input_that_is_not_taken_stops_the_reading_of_its_socket(stack, files, caps):
    handle = stack.api.command(files.sandbox, ["sleep", "600"], stdin=True)
    sent = []
    with caps(), ThreadPoolExecutor(1) as thread, attached(stack.api, handle) as socket:
        thread.submit(lambda: [sent.append(socket.type(bytes(MIB), n)) for n in range(256)])
        eventually(lambda: len(sent) >= 8)
        time.sleep(3)
        # The kernel's buffers hold some more.
        assert len(sent) < 32
        socket.connection.socket.shutdown(2)
    stack.api.request(
        "POST", f"/v1/sandboxes/{files.sandbox}/processes/{handle['process_id']}:kill"
    )


@slow
def test_one_forward_has_32_ports(stack, files):
    with running(stack, "forward", files.sandbox, *(f"0:{n + 1}" for n in range(32))) as process:
        assert [int(process.stdout.readline().split()[-1]) for _ in range(32)] == [*range(1, 33)]
    refused = stack.cli("forward", files.sandbox, *(f"0:{n + 1}" for n in range(1000)), check=False)
    assert refused.returncode == 125 and b"at most 32 ports" in refused.stderr


@slow
def test_an_open_stream_waits_for_its_node_only_so_long(new_stack):
    stack = new_stack({"SPACE_API_RECONNECT_S": 2, "SPACE_WARM_POOL_SIZE": 0})
    handle = stack.api.command(stack.api.create(), ["sh", "-c", "echo; sleep 600"])
    with stack.api.events(handle) as events:
        next(event for event in events if event.type == "stdout")
        supervisor = stack.pid("supervisor")
        node = stack.pid("vm-manager")
        os.kill(supervisor, signal.SIGSTOP)
        try:
            os.kill(node, signal.SIGKILL)
            rest = list(events)
        finally:
            os.kill(supervisor, signal.SIGCONT)
    assert [event.type for event in rest] == ["backend_reconnecting", "error", "closed"]
    assert (rest[1].data["code"], rest[1].data["retryable"]) == ("backend_stream_error", True)
    stack.wait_ready()


@slow
def test_a_helper_that_is_busy_does_not_make_way(stack, tenant, tmp_path):
    made = [tenant.api.request("POST", "/v1/volumes", {"size_mib": 16}).expect(202) for _ in "ab"]
    first, second = (f"/v1/volumes/{tenant.api.wait(op['id'])['target_id']}/files" for op in made)
    with replica(stack, tmp_path, volume_helpers=1) as api:
        api.token = tenant.api.token
        api.request("POST", f"{first}:stat", {"path": "/"}).expect(200)
        head = (
            f"PUT {first}?path=/a HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {api.token}\r\n"
            f"Content-Length: {4 * MIB}\r\nExpect: 100-continue\r\n\r\n"
        )
        with connect(api.url, head.encode()) as upload:
            assert upload.recv(100).startswith(b"HTTP/1.1 100")
            refused = api.request("POST", f"{second}:stat", {"path": "/"})
            assert_refused(refused, "which is the limit", 503)
        eventually(lambda: api.request("POST", f"{second}:stat", {"path": "/"}).status == 200, 120)


@slow
def test_a_blob_is_taken_up_to_its_size(stack, tenant, tmp_path):
    with replica(stack, tmp_path, blob_max_mib=2) as api:
        api.token = tenant.api.token
        api.request("POST", "/v1/blobs", body=bytes(2 * MIB)).expect(201)
        # The last has no length, so it is refused as it grows.
        for body in (bytes(2 * MIB + 1), bytes(64 * MIB), iter([bytes(MIB)] * 64)):
            assert_refused(api.request("POST", "/v1/blobs", body=body), "SPACE_BLOB_MAX_MIB")


@slow
def test_a_guest_is_held_to_its_rate_on_a_volume(new_stack):
    api = new_stack({"SPACE_DISK_MIB_PER_S": 4, "SPACE_WARM_POOL_SIZE": 0}).api
    made = api.wait(api.request("POST", "/v1/volumes", {"size_mib": 64}).expect(202)["id"])
    box = api.create(volume_mounts=[{"volume_id": made["target_id"], "mount": "/data"}])
    start = time.monotonic()
    result = api.run(box, "dd if=/dev/zero of=/data/f bs=1M count=32 oflag=direct", user="root")
    assert result.exit_code == 0 and 32 < 1.5 * 4 * (time.monotonic() - start), result


@slow
def test_streams_and_connections_fill_their_limits_and_no_more(stack, files, tmp_path):
    with replica(stack, tmp_path, api_max_streams=16, api_max_connections=32) as api:
        path = f"/v1/sandboxes/{files.sandbox}/lifecycle-events"
        request = b"GET /healthz HTTP/1.1\r\nHost: h\r\n\r\n"

        def answers(peer):
            with contextlib.suppress(ConnectionError):
                peer.sendall(request)
                return peer.recv(65536).startswith(b"HTTP/1.1 200")
            return False

        with contextlib.ExitStack() as held:
            for _ in range(16):
                held.enter_context(follow(api, path))
            for _ in range(200):
                assert_refused(api.request("GET", path, headers=SSE), "streams", 429)
            peers = [held.enter_context(connect(api.url)) for _ in range(31)]
            assert all(map(answers, peers * 2))
            for _ in range(500):
                peers.append(held.enter_context(connect(api.url)))
                assert answers(peers[-1])
            assert [*map(answers, peers)] == [False] * 499 + [True] * 32
            assert_refused(api.request("GET", path, headers=SSE), "streams", 429)


@slow
def test_a_sandbox_lists_1000_exposures(stack, sandbox, caps):
    for first, last, listed in ((1, 999, 999), (1000, 65535, 1000)):
        stack.sql(
            "INSERT INTO port_exposures (sandbox_id, port, is_open) "
            f"SELECT '{e2b_id(sandbox)}', n, false FROM generate_series({first}, {last}) n"
        )
        with caps():
            reply = stack.api.request("GET", f"/v1/sandboxes/{sandbox}/ports").expect(200)
        assert len(reply["exposures"]) == listed


@slow
def test_a_template_keeps_32_builds_that_were_never_started(tenant):
    def reserve(count):
        replies = (tenant.api.request("POST", "/v3/templates", {"name": "a"}) for _ in range(count))
        return [reply.expect(202)["buildID"] for reply in replies]

    def are_kept(builds):
        paths = (f"/templates/a/builds/{build}/status" for build in builds)
        return [tenant.api.request("GET", path).status == 200 for path in paths]

    builds = reserve(32)
    assert all(are_kept(builds))
    assert are_kept(builds + reserve(100)) == [False] * 100 + [True] * 32


@slow
def test_an_e2b_fork_has_100_children(stack, tenant, caps):
    """The quota refuses the hundred, which spares their VMs."""
    path = f"/sandboxes/{e2b_id(tenant.api.create())}/fork"
    quota = f"{ADMIN}/orgs/{tenant.org_id}/quota"
    administrator(stack).request("PATCH", quota, {"sandboxes": 100}).expect(200)
    for count, cause in ((100, "quota"), (101, "count.*100"), (2**62, "count.*100")):
        with caps():
            assert_refused(tenant.api.request("POST", path, {"count": count}), cause)


@slow
def test_a_signed_url_is_tried_against_4096_sandboxes(stack, tenant, caps):
    envd = Envd(tenant, tenant.api.create())
    tenant.api.act(envd.native_id, "suspend")
    digest = hashlib.sha256(f"/etc/hosts:read::{envd.token}".encode()).digest()
    query = {"path": "/etc/hosts", "signature": f"v1_{b64(digest).rstrip('=')}"}
    fakes = f"FROM sandboxes WHERE org_id = '{tenant.org_id}' AND memory_mib = 1"

    def is_found(place):
        stack.sql(
            f"DELETE {fakes};"
            "INSERT INTO sandboxes (id, org_id, state, template, vcpus, memory_mib, disk_mib) "
            f"SELECT uuid7(), '{tenant.org_id}', 'failed', 'seed', 1, 1, 1 FROM generate_series(2,"
            f" {place} - (SELECT count(*) FROM sandboxes WHERE state = 'running'"
            f" OR state <> 'deleted' AND id > '{envd.id}'))"
        )
        time.sleep(1)  # A peer has one search a second.
        with caps():
            response = tenant.api.request("GET", f"/files?{urlencode(query)}", token=None)
        assert response.status != 429
        return response.status != 401

    try:
        # Once it is found, it needs no search.
        assert [*map(is_found, (12000, 4097, 4096, 4097))] == [False, False, True, True]
    finally:
        stack.sql(f"DELETE {fakes}")


@slow
def test_an_address_has_10_guesses_at_an_account_and_50_in_all(stack):
    def guess(emails):
        with ThreadPoolExecutor(4) as pool:
            statuses = [reply.status for reply in pool.map(lambda e: log_in(stack, e), emails)]
        assert set(statuses) == {401, 429}
        return statuses.count(401)

    stack.sql("DELETE FROM login_debts")
    start = time.monotonic()
    try:
        heard = guess(["one@example.test"] * 100)
        assert 10 <= heard <= 10 + (time.monotonic() - start) / 6
        heard += guess(f"{number}@example.test" for number in range(300))
        assert 50 <= heard <= 50 + time.monotonic() - start
    finally:
        stack.sql("DELETE FROM login_debts")


@slow
def test_a_socket_is_not_read_beyond_4096_frames_that_wait(stack, files, caps):
    handle = stack.api.command(files.sandbox, ["sleep", "600"], stdin=True)
    with caps(memory_mib=192), attached(stack.api, handle) as socket:
        socket.type(bytes(MIB))
        for seq in range(1, 4095):
            socket.type(b"x", seq)
        socket.send("heartbeat", seq=4095)
        socket.until("control_accepted", seq=4095)
        for seq in range(4096, 8192):
            socket.type(b"x", seq)
            socket.send("heartbeat", seq=seq)
        with pytest.raises(TimeoutError):
            socket.connection.recv(3)
        socket.connection.socket.shutdown(2)
    stack.api.request(
        "POST", f"/v1/sandboxes/{files.sandbox}/processes/{handle['process_id']}:kill"
    )


@slow
def test_an_image_has_256_mib_of_names_and_attributes(stack, caps):
    """One entry over and over, each time with a little over 4,000 bytes."""
    entry = tar(file("a", xattrs={"user.a": b"x" * 4000})).rstrip(b"\0")
    thousand = compress(entry.ljust(-len(entry) % 512 + len(entry), b"\0") * 1000, "zstd")
    end = compress(bytes(1024), "zstd")
    with contextlib.closing(Importer(stack)) as importer:
        assert importer(thousand * 65 + end)["disk"].exists()
        with caps(time_s=300):
            assert "256 MiB" in str(importer.refusal(thousand * 900 + end))


@slow
def test_a_grpc_message_has_4_mib(stack, caps):
    def send(size):
        request = f'snapshot_id: "{"x" * (size - 5)}"'
        with pytest.raises(rpc.RpcError) as refusal:
            socket = stack.run_dir / "store/rpc.sock"
            rpc.call(socket, "store.Store/DigestDisk", "store.SnapshotRequest", request)
        return str(refusal.value)

    assert "larger than max" not in send(4 * MIB)
    for size in (4 * MIB + 1, 32 * MIB):
        with caps():
            assert "larger than max" in send(size)


@slow
def test_only_so_many_builds_and_imports_run_at_once(new_stack):
    stack = new_stack({"SPACE_BUILD_CONCURRENCY": 2, "SPACE_WARM_POOL_SIZE": 0})
    jobs = [submit(stack.api, dockerfile=f"FROM seed\nRUN sleep {n + 600}") for n in range(20)]
    started = "SELECT count(*) FROM builds WHERE attempts > 0"
    eventually(lambda: stack.sql(started) == [["2"]])

    def workers():
        pids = (pid for pid, name in stack.processes().items() if name.startswith("spaceport-unp"))
        return [pid for pid in pids if host.process_status(pid).get("Seccomp") == "2"]

    def signal_workers(number):
        for pid in (pids := workers()):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        return len(pids)

    endless = compress(bytes(256 * MIB), "zstd") * 120
    with ThreadPoolExecutor(8) as pool:
        imports = [pool.submit(Importer(stack).refusal, endless) for _ in range(8)]
        try:
            eventually(lambda: signal_workers(signal.SIGSTOP) >= 2)
            time.sleep(5)
            assert len(workers()) == 2 and not any(each.done() for each in imports)
        finally:
            eventually(
                lambda: not signal_workers(signal.SIGKILL) and all(i.done() for i in imports), 120
            )
    assert stack.sql(started) == [["2"]] and not any(job.get()["completed_at"] for job in jobs)


@slow
def test_volumes_have_their_inodes_sizes_snapshots_and_rate_of_requests(new_stack):
    settings = {"SPACE_DISK_OPS_PER_S": 200, "SPACE_VOLUME_QUOTA": 2, "SPACE_WARM_POOL_SIZE": 0}
    stack = new_stack(settings)
    api, caps = stack.api, Caps(stack)
    volume = api.request("POST", "/v1/volumes", {"size_mib": 64}).expect(202)["target_id"]
    api.request("POST", "/volumes", {"name": "e2b"}).expect(201)
    assert api.request("GET", "/v1/volumes?name=e2b").json["volumes"][0]["size_gib"] == 10
    flood(caps, lambda: api.request("POST", "/v1/volumes", {"size_mib": 16}), "volumes", 409)
    snapshots = f"/v1/volumes/{volume}/snapshots"
    for _ in range(2):
        api.request("POST", snapshots, {}).expect(201)
    flood(caps, lambda: api.request("POST", snapshots, {}), "snapshots", 409)

    files = Files(api, api.create(volume_mounts=[{"volume_id": volume, "mount": "/data"}]))
    for path in ("/data/f", "/var/tmp/f"):
        start = time.monotonic()
        files.sh(f"dd if=/dev/zero of={path} bs=4k count=1500 oflag=direct")
        assert 1500 < 1.5 * 200 * (time.monotonic() - start)
    size, inodes = files.sh(
        "cd /data; ! cat /dev/zero >f && stat -c %s f && rm f && "
        "! seq 20000 | xargs touch 2>/dev/null && ls | wc -l"
    ).split()
    assert 48 * MIB < int(size) < 64 * MIB and 4096 - 16 < int(inodes) < 4096
