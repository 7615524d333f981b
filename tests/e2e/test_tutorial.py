"""docs/tutorial.md, run as it stands."""

import re
import subprocess

import pytest

import registries
from cli_support import on_terminal
from harness import BIN_DIR, REPO_DIR

PAGE = (REPO_DIR / "docs/tutorial.md").read_text()
TOKEN = "tutorial-token-5c1f0b7e94d2"
MONEY = """\
def dollars(cents):
    return f"${cents // 100}.{cents % 100:02}"
"""
SHOP = {
    ".gitignore": "__pycache__\n",
    "requirements.txt": "money\n",
    "shop.py": """\
from money import dollars


def price(text):
    return dollars(int(float(text) * 100))
""",
    "test_shop.py": """\
import unittest

from shop import price


class Prices(unittest.TestCase):
    def test_cents_are_kept(self):
        self.assertEqual(price("19.99"), "$19.99")

    def test_cents_are_not_invented(self):
        self.assertEqual(price("1.10"), "$1.10")
""",
    "server.py": """\
from wsgiref.simple_server import make_server

from shop import price


def page(request, start):
    start("200 OK", [("Content-Type", "text/plain")])
    return [f"Tea: {price('19.99')}\\n".encode()]


make_server("127.0.0.1", 8000, page).serve_forever()
""",
}


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.M | re.S)


def steps():
    """Each command of the page, with the output that it shows."""
    for step in re.split(r"^\$ ", "".join(blocks("console")), flags=re.M)[1:]:
        yield re.fullmatch(r"((?:.*\\\n)*.*)\n((?s:.*))", step).groups()


def pattern(shown):
    """An ellipsis is any text in its line, or on a line of its own any number of lines."""
    return "".join(
        r"(?:.*\n)*" if line == "…" else ".*".join(map(re.escape, line.split("…"))) + r"\n"
        for line in shown.splitlines()
    )


def serve_the_outside(origins, root):
    """A private repository, and an index that keeps its files on another host, as real ones do."""
    shop = root / "shop.git"
    shop.mkdir()
    for name, text in SHOP.items():
        (shop / name).write_text(text)
    git = ["git", "-C", shop, "-c", "user.name=Tests", "-c", "user.email=tests@example.test"]
    for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Sell tea"]):
        subprocess.run([*git, *words], check=True)
    forge = origins.add_origin("git", "git.example.test")
    forge.routes["/git/"] = registries.behind_password(registries.git_route(root), [TOKEN])

    name, wheel = registries.python_wheel("money", MONEY)
    page = f'<!DOCTYPE html><a href="https://files.example.test/wheels/{name}">{name}</a>'
    index = origins.add_origin("index", "pkgs.example.test")
    registries.serve_files(index, {"/simple/money/": ("text/html", page.encode())})
    files = origins.add_origin("files", "files.example.test")
    registries.serve_files(files, {f"/wheels/{name}": wheel})
    return forge


@pytest.mark.slow
def test_the_tutorial(new_stack, authority, standing_origins, tmp_path_factory, tmp_path):
    forge = serve_the_outside(standing_origins, tmp_path_factory.mktemp("git"))
    stack = new_stack(authority.settings)
    (dockerfile,) = blocks("dockerfile")
    (tmp_path / "Dockerfile").write_text(dockerfile)
    (tmp_path / "token.txt").write_text(f"{TOKEN}\n")

    # The tests are root already, and the real sudo would drop the variables that name the stack.
    script = 'sudo() { "$@"; }\n'
    for command, shown in steps():
        status = "-ne" if re.search("Error|refused", shown) else "-eq"
        script += f"{command}\n[ $? {status} 0 ] || exit; printf '\\f'\n"
    env = {name: str(value) for name, value in (stack.env | stack.settings).items()}
    env["PATH"] = f"{BIN_DIR}:{env['PATH']}"
    _, screen = on_terminal(["bash", "-c", script], env, cwd=tmp_path, timeout=900)

    *outputs, rest = screen.split("\f")
    for (command, shown), output in zip(steps(), outputs, strict=False):
        assert re.fullmatch(pattern(shown), output), f"$ {command}\n{output}"
    assert len(outputs) == len(list(steps())), rest

    assert TOKEN not in screen
    assert forge.requests and all(
        "authorization" in map(str.lower, dict(r.headers)) for r in forge.requests
    )
