"""The limits that take more than one request to reach, or have no exact edge."""

import base64
import contextlib
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from api_support import administrator, connect, replica
from builds_support import submit
from cli_support import running
from e2b_control_support import Control
from e2b_envd_support import running_envd
from files_support import Files, member, pack, unpack
from harness import eventually
from images_support import Importer, directory, file, hardlink, layout_of, tar
from limits_support import KIB, MIB, Caps, assert_refused, entries, filled
from templates_support import tag
from tenancy_support import ADMIN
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


def flood(caps, send, cause, status=None):
    with caps():
        for _ in range(10):
            assert_refused(send(), cause, status)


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

    with contextlib.closing(Importer(stack)) as importer:
        for make, under, far, cause in [
            (with_attribute, 4000, 500_000, "attribute"),
            (with_label, 4 * MIB - KIB, 16 * MIB, "4 MiB"),
        ]:
            assert importer(make(under))["disk"].exists()
            with caps():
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
