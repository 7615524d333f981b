"""Whatever the README and docs/ point to or name exists."""

import functools
import re
import shlex
import subprocess

from harness import BIN_DIR, REPO_DIR

PAGES = {
    path: path.read_text() for path in [REPO_DIR / "README.md", *sorted(REPO_DIR.glob("docs/*.md"))]
}
FENCE = re.compile(r"^ *```.*?^ *```", re.M | re.S)
SOURCE_DIRS = ("cmake", "compose", "deploy", "libshared", "protos", "services", "tests", "tools")


def found(pattern):
    """(page, match) over the whole manual."""
    return [(path.name, hit) for path, text in PAGES.items() for hit in re.findall(pattern, text)]


def code_lines():
    """(page, text) for each span of code, and each line of a block."""
    for path, text in PAGES.items():
        spans = re.findall(r"`([^`]+)`", FENCE.sub("", text))
        blocks = "\n".join(FENCE.findall(text)).replace("\\\n", " ").splitlines()
        yield from ((path.name, " ".join(line.split())) for line in spans + blocks)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", path.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@functools.cache
def source_files():
    paths = [path for top in SOURCE_DIRS for path in (REPO_DIR / top).rglob("*") if path.is_file()]
    return [path for path in paths if not {"corpus", "__pycache__"} & {*path.parts}]


@functools.cache
def sources():
    return "\n".join(path.read_text(errors="replace") for path in source_files())


def test_every_link_leads_somewhere():
    broken = []
    for path, text in PAGES.items():
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", FENCE.sub("", text)):
            name, _, anchor = link.partition("#")
            target = path.parent / name if name else path
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((path.name, link))
    assert broken == []


def test_the_readme_leads_to_every_page():
    listed = re.findall(r"\]\(docs/([^)#]+)", PAGES[REPO_DIR / "README.md"])
    assert {path.name for path in PAGES} - {*listed} == {"README.md"}


def test_every_setting_and_file_that_is_named_exists():
    words = set(re.findall(r"SPACE_\w+", sources()))
    assert [hit for hit in found(r"\bSPACE_\w*[A-Z0-9]\b") if hit[1] not in words] == []
    paths = found(rf"[` ]((?:{'|'.join(SOURCE_DIRS)}|examples)/[a-z][a-z\d_/.-]*\b)")
    assert [hit for hit in paths if not any(REPO_DIR.glob(f"{hit[1]}*"))] == []
    names = {path.name for path in source_files()}
    assert [hit for hit in found(r"\b(?:test|fuzz)_\w+\.(?:py|c)\b") if hit[1] not in names] == []


def test_the_metrics_that_are_listed_are_those_that_exist():
    product = [p for p in source_files() if p.suffix == ".c" and p.parent.name != "tests"]
    pattern = r'^METRIC_\w+\(\s*\w+,\s*"(space_\w+)"'
    defined = {name for path in product for name in re.findall(pattern, path.read_text(), re.M)}
    builders = set(re.findall(r"function\((\w+)", sources()))
    assert {name for _, name in found(r"`(space_\w+)")} - builders == defined


@functools.cache
def help_for(verb):
    argv = [BIN_DIR / "spaceport", "help", *verb.split()]
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout


def test_every_verb_and_option_that_is_named_exists():
    verbs = re.findall(r"^  ([a-z][\w-]*(?: [a-z][\w-]*)?) +[A-Z]", help_for(""), re.M)
    unknown = []
    for page, line in code_lines():
        for rest in re.findall(r"(?:^|[($|&] ?|sudo |bin/|\d )spaceport ([a-z][^|&;#)>]*)", line):
            words = [word.strip("[].") for word in shlex.split(re.sub("['\"]", "", rest))]
            verb = next((v for v in (" ".join(words[:2]), words[0]) if v in verbs), None)
            if not verb:
                is_group = len(words) == 1 and any(v.startswith(f"{words[0]} ") for v in verbs)
                unknown += [] if is_group or words[0] == "help" else [(page, line)]
                continue
            ours = words[: words.index("--")] if "--" in words else words
            options = [word.partition("=")[0] for word in ours if word.startswith("--")]
            unknown += [(page, verb, o) for o in options if f"{o} " not in help_for(verb)]
    assert unknown == []


def test_every_route_that_is_named_exists(stack):
    """A page may give a route by its end, and call its variables what it likes."""

    def shape(path):
        path = re.sub(r"^\{org\}", "/orgs/{}", path.replace("{sb}", "/v1/sandboxes/{}"))
        return re.sub(r"\{\w*\}", "{}", re.sub(r"[][]|…|\.\.\.", "", path))

    served = [
        (method.upper(), shape(path))
        for document in ("/openapi-full.json", "/openapi-e2b.json")
        for path, methods in stack.api.request("GET", document).expect(200)["paths"].items()
        for method in methods
    ]
    named = found(r"`(GET|POST|PUT|PATCH|DELETE) ([^`?\s]+)")
    assert len(named) > 100
    assert [
        (page, method, path)
        for page, (method, path) in named
        if not path.endswith((":ACTION", ":<verb>", ":…"))
        and not any(method == m and p.endswith(shape(path)) for m, p in served)
    ] == []
