"""Real browsers: Chromium on the host opens a link to Vite in a guest, and one in a guest is driven
over a `cdp` session. The host's runs in the tests' network namespace, which has no route out."""

import base64
import contextlib
import io
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import tarfile
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import websockets.sync.client

from conftest import managed_stack
from files_support import Files
from harness import BUILD_DIR, eventually, origins
from ports_support import TIMEOUT_S, new_link, revoke_link, session_door

pytestmark = pytest.mark.slow

CLIENTS = BUILD_DIR / "guest-clients"
SCREENSHOTS = BUILD_DIR / "screenshots"
NOBODY = 65534
VITE_PORT = 5173
# An emulated guest takes minutes to start Node or Chromium on a busy machine.
PATIENCE_S = 600
FLAGS = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
]
APP = {
    "index.html": '<!doctype html><body style="font: 24px sans-serif; margin: 2em"><h1></h1>'
    '<p></p><script type="module" src="/main.js"></script>',
    "main.js": """
        import { message } from './message.js'
        const show = text => { document.querySelector('h1').textContent = text }
        show(message)
        document.querySelector('p').textContent = `Served by Vite at ${location.href}`
        import.meta.hot.accept('./message.js', module => show(module.message))
    """,
    "message.js": "export const message = 'Hello from the sandbox'",
    # Notes the headers of every request, handshakes included.
    "vite.config.mjs": """
        import { appendFileSync } from 'node:fs'
        const note = r => appendFileSync('/tmp/seen', JSON.stringify([r.url, r.headers]) + '\\n')
        const configureServer = ({ httpServer }) => {
            httpServer.prependListener('request', note).prependListener('upgrade', note)
        }
        export default { plugins: [{ name: 'note', configureServer }] }
    """,
}


class Debugger:
    """As much of the DevTools protocol as these tests need."""

    def __init__(self, websocket):
        self.websocket, self.ids = websocket, itertools.count(1)

    def call(self, method, **params):
        id = next(self.ids)
        self.websocket.send(json.dumps({"id": id, "method": method, "params": params}))
        while (reply := json.loads(self.websocket.recv(PATIENCE_S))).get("id") != id:
            continue
        return reply.get("result", {})

    def evaluate(self, expression):
        return self.call("Runtime.evaluate", expression=expression).get("result", {}).get("value")

    def wait_for_text(self, text):
        def shown():
            return self.evaluate("document.body?.innerText") or ""

        try:
            eventually(lambda: text in shown(), PATIENCE_S / 2)
        except AssertionError:
            pytest.fail(f"the page shows {shown()!r}, not {text!r}")

    def screenshot(self, name):
        SCREENSHOTS.mkdir(exist_ok=True)
        image = base64.b64decode(self.call("Page.captureScreenshot")["data"])
        (SCREENSHOTS / f"{name}.png").write_bytes(image)


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    if not (CLIENTS / "seed.ext4").exists() or not (CLIENTS / "vite/node_modules").exists():
        pytest.skip(f"browsers were NOT tested; run deploy/guest/build-client-images {CLIENTS}")
    images = tmp_path_factory.mktemp("images")
    for image in (BUILD_DIR / "guest").iterdir():
        (images / image.name).symlink_to(image)
    (images / "clients.ext4").symlink_to(CLIENTS / "seed.ext4")
    with managed_stack({"SPACE_IMAGE_DIR": images}) as stack:
        stack.up()
        yield Files(stack.api, stack.api.create(template="clients", resources={"memory_mib": 1024}))


@pytest.fixture
def page():
    if not shutil.which("chromium"):
        pytest.skip("preview links were NOT opened in a browser; install chromium")
    # The browser must have no way out. The link leads only to the tests' own origins.
    assert {name for _, name in socket.if_nameindex()} <= {"lo", origins.LINK}
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
        os.chown(home, NOBODY, NOBODY)
        browser = subprocess.Popen(
            ["chromium", *FLAGS, "--remote-debugging-port=0", f"--user-data-dir={home}/profile"],
            env={"HOME": home, "PATH": "/usr/bin:/bin"},
            user=NOBODY,
            group=NOBODY,
            extra_groups=[],
            start_new_session=True,
            stderr=subprocess.DEVNULL,
        )
        try:
            found = Path(home, "profile/DevToolsActivePort")
            port, path = eventually(lambda: found.exists() and found.read_text().split(), 120)

            def connect(path):
                url = f"ws://127.0.0.1:{port}{path}"
                return websockets.sync.client.connect(
                    url, proxy=None, max_size=None, open_timeout=TIMEOUT_S, ping_interval=None
                )

            with connect(path) as websocket:
                tab = Debugger(websocket).call("Target.createTarget", url="about:blank")
            with connect(f"/devtools/page/{tab['targetId']}") as websocket:
                yield Debugger(websocket)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(browser.pid, signal.SIGKILL)
            browser.wait()


def start_vite(guest):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(CLIENTS / "vite/node_modules", "node_modules")
    guest.ok("mkdir", path="/home/user/app")
    guest.put("/home/user/app", archive.getvalue(), "/tar").expect(200)
    for name, source in APP.items():
        assert guest.put(f"/home/user/app/{name}", source).status < 300
    guest.sh("cd app; node node_modules/vite/bin/vite.js > /tmp/vite.log 2>&1 &")


def test_vite_loads_and_reloads_hot_until_the_link_ends(page, guest):
    def wait_for_sockets(count):
        """Vite tells of an edit only the pages that are connected at that moment."""
        eventually(lambda: guest.read("/tmp/seen").count(b'"vite-hmr"') >= count, PATIENCE_S)

    def edit(message):
        source = f"export const message = '{message}'"
        assert guest.put("/home/user/app/message.js", source).status < 300
        page.wait_for_text(message)

    api, sandbox = guest.api, guest.sandbox
    link = new_link(api, sandbox, VITE_PORT)
    page.call("Page.navigate", url=link["origin"])
    page.wait_for_text("this preview is private")
    page.call("Page.navigate", url=link["url"])
    page.wait_for_text(f"nothing listens on port {VITE_PORT}")
    start_vite(guest)
    page.wait_for_text("Hello from the sandbox")  # the notice has refreshed itself
    assert page.evaluate("location.href + document.cookie") == link["origin"] + "/"

    wait_for_sockets(1)
    page.evaluate("window.sameDocument = true")
    edit("Hot reload works")
    assert page.evaluate("window.sameDocument") is True
    page.screenshot("preview-hot-reload")

    # Vite's client misses its socket and knocks, which wakes the sandbox; then it reloads the page.
    api.act(sandbox, "suspend")
    eventually(lambda: page.evaluate("window.sameDocument") is None, PATIENCE_S)
    wait_for_sockets(2)
    page.wait_for_text("Hot reload works")
    edit("Awake again")

    seen = guest.read("/tmp/seen").decode()
    assert "/main.js" in seen and "spaceport" not in seen and link["token"][4:] not in seen

    revoke_link(api, link)
    page.call("Page.navigate", url=link["url"])
    page.wait_for_text("this preview link has been revoked")
    page.screenshot("preview-revoked")

    short = new_link(api, sandbox, VITE_PORT, lifetime="1s")
    path = f"/v1/sandboxes/{sandbox}/previews/{short['id']}"
    eventually(lambda: api.request("GET", path).expect(200)["state"] == "expired")
    page.call("Page.navigate", url=short["url"])
    page.wait_for_text("this preview link has expired")


def test_a_browser_in_the_guest_is_driven_over_cdp(guest):
    flags = " ".join([*FLAGS, "--remote-debugging-port=9222", "--user-data-dir=/tmp/profile"])
    guest.sh(f"chromium {flags} about:blank > /tmp/chromium.log 2>&1 &")

    def listed():
        door = session_door(guest.api, guest.sandbox, 9222, "cdp")
        response = door.request("/json/version")
        return response.status == 200 and (door, response.json["webSocketDebuggerUrl"])

    door, url = eventually(listed, PATIENCE_S)
    assert urlsplit(url).netloc == door.address.netloc
    path = urlsplit(url).path
    assert path.startswith(f"{door.prefix}/devtools/browser/")
    with door.websocket(path.removeprefix(door.prefix), {"Origin": "http://a.test"}) as websocket:
        assert "Chrome/" in Debugger(websocket).call("Browser.getVersion")["product"]
