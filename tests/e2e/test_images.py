"""Imported images as templates, by the command, with real guests."""

import contextlib
import json
from pathlib import Path
from urllib.parse import urljoin

import pytest
from playwright.sync_api import sync_playwright

from builds_support import as_tenant
from cli_support import bare
from harness import BUILD_DIR
from harness.origins import allow
from harness.waiting import SLOWNESS
from images_support import (
    LOGIN,
    NET_RAW,
    Importer,
    Registry,
    busybox,
    describe_by_umoci,
    describe_disk,
    directory,
    file,
    layout_of,
    run,
    skopeo,
    tar,
)
from ports_support import session_door
from stock_support import install_stock

PATIENCE_S = 1800 * SLOWNESS
BROWSER_TIMEOUT_MS = 300_000 * SLOWNESS
BUSYBOX = Path("/bin/busybox")


@pytest.fixture(scope="module")
def registry(standing_origins, tmp_path_factory):
    path = tmp_path_factory.mktemp("registry")
    with contextlib.closing(Registry(standing_origins, path, "images.example.test", True)) as made:
        yield made


@pytest.fixture
def cli(stack, tenant):
    def call(*words, **options):
        return stack.cli(*words, env=as_tenant(tenant), **options)

    yield call
    call("template", "rm", "-f", "app", "base", "code-runtime", "browser")
    call("template", "prune")


def pull(cli, reference):
    words = ("template", "import", "-t", "app", "--login", LOGIN[0], reference)
    return cli(*words, input=LOGIN[1].encode() + b"\n")


def output(api, sandbox, command, **fields):
    result = api.run(sandbox, command, **fields)
    assert result.exit_code == 0, result
    return result.stdout.decode()


def test_a_busybox_image_runs_with_its_settings(cli, tenant, registry, tmp_path):
    layers = [
        busybox("sh", "id", "cat", "stat", "df", "wc"),
        tar(file("gone"), file("etc/group", b"staff:x:50:\n"), directory("srv", uid=1234)),
        tar(file(".wh.gone"), file("srv/own", b"mine", uid=1234, mode=0o600)),
    ]
    settings = {
        "Env": ["PATH=/bin", "GREETING=hi there"],
        "WorkingDir": "/srv",
        "User": "1234:staff",
    }
    layout = layout_of(layers, **settings).write(tmp_path)
    pull(cli, registry.push(layout, "busybox"))

    sandbox = tenant.api.create(template="app")
    script = (
        'id -u; id -G; pwd; echo "$GREETING"; cat own; echo; stat -c %h /bin/sh; ! test -e /gone'
    )
    lines = output(tenant.api, sandbox, script).splitlines()
    assert lines == ["1234", "50", "/srv", "hi there", "mine", "7"]
    size_kib = int(output(tenant.api, sandbox, "df -Pk /").splitlines()[1].split()[1])
    assert size_kib > 7 << 20
    bundle = output(tenant.api, sandbox, 'cat "$SSL_CERT_FILE"')
    assert bundle.count("BEGIN CERTIFICATE") >= 1
    assert output(tenant.api, sandbox, "cat /etc/spaceport/ca.pem").strip() in bundle


def test_the_command_refuses_what_it_cannot_import(cli, tmp_path):
    def refusal(*words, **options):
        result = cli("template", "import", *words, check=False, **options)
        assert result.returncode != 0 and not result.stdout
        return result.stderr.decode()

    assert "-t NAME" in refusal("image.tar")
    assert "open image.tar: No such file" in refusal("-t", "app", "image.tar")
    assert "no OCI layout" in refusal("-t", "app", tmp_path)
    assert "SPACE_DEFAULT_REGISTRY" in refusal("-t", "app", "debian:13")
    assert "climbs out" in refusal("-t", "app", "-", input=tar(file("../x")))
    assert b"app" not in cli("template", "ls").stdout
    unknown = bare(
        "template", "install", "../x", SPACE_API_URL="http://a.test", SPACE_API_TOKEN="t"
    )
    assert b"are base, browser, code-interpreter-v1, code-runtime" in unknown.stderr


@pytest.mark.slow
def test_an_image_with_no_shell_runs_from_every_source(cli, tenant, registry, tmp_path):
    program = file("echo", BUSYBOX.read_bytes(), mode=0o755)
    layout = layout_of([tar(program)], compression="zstd").write(tmp_path / "layout")
    plain = layout_of([tar(program)]).write(tmp_path / "plain")
    skopeo(f"oci:{plain}:latest", f"docker-archive:{tmp_path}/saved.tar")
    pull(cli, registry.push(layout, "bare"))
    assert cli("run", "--template", "app", "--", "/echo", "alone").stdout == b"alone\n"

    def release(*words, **options):
        made = cli("template", "import", "--json", "--no-cache", "-t", "app", *words, **options)
        return json.loads(made.stdout)["content_hash"]

    saved = (tmp_path / "saved.tar").read_bytes()
    sources = [release(layout), release(tmp_path / "saved.tar"), release("-", input=saved)]
    assert len({*sources, release("-", input=tar(program))}) == 1


@pytest.mark.slow
def test_a_debian_image_equals_umocis_and_trusts_the_gateway(
    stack, cli, tenant, registry, origins, tmp_path
):
    script = (
        'mount -o ro,loop,noload "$1" "$2" && tar -c --numeric-owner -C "$2" --exclude lost+found .'
    )
    debian = run(
        "unshare", "--mount", "sh", "-c", script, "sh", BUILD_DIR / "guest/seed.ext4", tmp_path
    )
    capable = file("cat", BUSYBOX.read_bytes(), mode=0o755, xattrs={"security.capability": NET_RAW})
    layout = layout_of([debian, tar(file("usr/share/.wh.doc"), capable)], User="user")
    reference = registry.push(layout.write(tmp_path / "layout"), "debian")
    with contextlib.closing(Importer(stack)) as importer:
        ours = describe_disk(importer(reference, login=LOGIN)["disk"], tmp_path)
    theirs = describe_by_umoci(tmp_path / "layout", tmp_path)
    assert ours == theirs and len(ours) > 5000

    pull(cli, reference)
    sandbox = tenant.api.create(template="app", network_policy=allow(origins.a.name))
    assert output(tenant.api, sandbox, f"curl -sS https://{origins.a.name}/x") == "A GET /x\n"
    assert output(tenant.api, sandbox, "id -un; sudo id -u").split() == ["user", "0"]
    assert "CapEff:\t0000000000002000" in output(tenant.api, sandbox, "/cat /proc/self/status")


@pytest.fixture
def install(stack, tenant, cli, tmp_path):
    return lambda name: install_stock(stack, name, tmp_path, as_tenant(tenant))


@pytest.mark.slow
def test_base_compiles_and_has_node(install, tenant):
    install("base")
    sandbox = tenant.api.create(template="base")
    script = "echo 'int main(){return 7;}' | cc -xc - && ./a.out; echo $? $PWD; node -p 6*7; id -un"
    assert output(tenant.api, sandbox, script).split() == ["7", "/home/user", "42", "user"]


@pytest.mark.slow
def test_code_runtime_plots_a_frame(install, tenant):
    install("code-runtime")
    sandbox = tenant.api.create(template="code-runtime")
    program = "import numpy, pandas; pandas.Series(numpy.arange(3)).plot().figure.savefig('a.png')"
    script = f'python -c "{program}" && head -c 4 a.png | tail -c 3 && node -p 6*7'
    assert output(tenant.api, sandbox, script) == "PNG42\n"


@pytest.mark.slow
def test_playwright_finds_its_tabs_after_a_suspend_and_in_a_fork(install, tenant, origins):
    install("browser")
    api, url = tenant.api, f"https://{origins.a.name}/first"
    sandbox = api.create(template="browser", network_policy=allow(origins.a.name))
    assert api.get(sandbox)["resources"]["memory_mib"] == 2048

    @contextlib.contextmanager
    def connected(sandbox):
        attach = session_door(api, sandbox, 9222, "cdp").record["attach"]
        browser = playwright.chromium.connect_over_cdp(
            urljoin(api.data_plane_url, attach["url"]),
            headers={"Authorization": f"Bearer {attach['token']}"},
            timeout=BROWSER_TIMEOUT_MS,
        )
        browser.contexts[0].set_default_timeout(BROWSER_TIMEOUT_MS)
        yield browser.contexts[0]
        browser.close()

    def count_up(sandbox):
        with connected(sandbox) as context:
            [page] = [page for page in context.pages if page.url == url]
            return page.evaluate("++window.count")

    with sync_playwright() as playwright:
        with connected(sandbox) as context:
            page = context.new_page()
            issuer = page.goto(url).security_details()["issuer"]
            assert "A GET /first" in page.content() and issuer != "Test origins"
            page.evaluate("window.count = 0")

        api.act(sandbox, "suspend")
        api.act(sandbox, "wake")
        assert count_up(sandbox) == 1
        [child] = api.fork(sandbox)
        assert [count_up(child), count_up(child), count_up(sandbox)] == [2, 3, 2]
        with connected(child) as context:
            page = context.new_page()
            assert page.goto(f"https://{origins.a.name}/child").text() == "A GET /child\n"
