"""The server of code-interpreter-v1 and its real kernels, on this machine and with no VM."""

import base64
import contextlib
import http.client
import json
import os
import subprocess
import sys
import types

import pytest

from harness import REPO_DIR, eventually, free_port, host
from harness.sdk_coverage import NODE, NODE_MODULES
from harness.waiting import SLOWNESS

SOURCE_DIR = REPO_DIR / "deploy/templates/code-interpreter-v1/files/opt/spaceport"
LANGUAGES = ["python", "javascript", "typescript", "bash"]


class Server:
    def __init__(self, port, cwd):
        self.port = port
        self.cwd = cwd

    @contextlib.contextmanager
    def open(self, method, path, body=None, sandbox_env=None):
        headers = {}
        if sandbox_env:
            headers["Spaceport-Environment"] = base64.b64encode(json.dumps(sandbox_env).encode())
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120 * SLOWNESS)
        with contextlib.closing(connection):
            sent = body if body is None or isinstance(body, bytes) else json.dumps(body)
            connection.request(method, path, sent, headers)
            with connection.getresponse() as response:
                yield response

    def request(self, method, path, body=None):
        with self.open(method, path, body) as response:
            return response.status, response.read().decode()

    def run(self, code, language=None, sandbox_env=None, **fields):
        body = {"code": code, "language": language, **fields}
        with self.open("POST", "/execute", body, sandbox_env) as response:
            assert response.status == 200, response.read()
            return summary(response)

    @contextlib.contextmanager
    def started(self, code, **fields):
        """The response, once the cell has printed something."""
        with self.open("POST", "/execute", {"code": code, **fields}) as response:
            while (event := json.loads(response.readline()))["type"] != "stdout":
                assert event["type"] == "number_of_executions", event
            yield response


def summary(response):
    events = [
        json.loads(line, parse_constant=pytest.fail)
        for line in response.read().decode("ascii").splitlines()
    ]
    assert events[-1] == {"type": "end_of_execution"}

    def of(kind):
        return [event for event in events if event["type"] == kind]

    return types.SimpleNamespace(
        stdout="".join(event["text"] for event in of("stdout")),
        stderr="".join(event["text"] for event in of("stderr")),
        results=of("result"),
        text=next((event["text"] for event in of("result") if event["is_main_result"]), None),
        error=next(iter(of("error")), None),
        count=next((event["execution_count"] for event in of("number_of_executions")), None),
    )


@pytest.fixture(scope="module")
def server(sdks, tmp_path_factory):
    home, port = tmp_path_factory.mktemp("home"), free_port()
    env = {
        "PATH": f"{NODE.parent}:{os.environ['PATH']}",
        "NODE_PATH": str(NODE_MODULES),
        "HOME": str(home),
        "LANG": "C.UTF-8",
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    command = [sys.executable, "-m", "interpreter.server", f"--port={port}", f"--cwd={home}"]
    with subprocess.Popen(command, cwd=SOURCE_DIR, env=env) as process:
        try:
            made = Server(port, home)
            eventually(lambda: process.poll() or made.request("GET", "/health")[0] == 200, 120)
            assert process.poll() is None
            yield made
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.fixture
def new_context(server):
    made = []

    def make(**fields):
        status, text = server.request("POST", "/contexts", fields)
        assert status == 200, text
        made.append(json.loads(text)["id"])
        return made[-1]

    yield make
    for context in made:
        server.request("DELETE", f"/contexts/{context}")


def cells(python, javascript, bash):
    rows = zip(LANGUAGES, (python, javascript, javascript, bash), strict=True)
    return pytest.mark.parametrize(("language", "code"), list(rows), ids=LANGUAGES)


KEEP = {"python": "kept = 42", "bash": "declare kept=42"}
SHOW = {"python": "print(kept)", "bash": "echo $kept"}


def keep(server, language):
    return server.run(KEEP.get(language, "const kept = 42"), language)


def recall(server, language):
    return server.run(SHOW.get(language, "console.log(kept)"), language)


@cells(
    "import sys; print('é' * 99999); print('no', file=sys.stderr)",
    "console.log('é'.repeat(99999)); console.error('no')",
    "printf 'é%.0s' {1..99999}; echo; echo no >&2",
)
def test_state_is_kept_and_output_is_whole(server, language, code):
    count = keep(server, language).count
    ran = server.run(code, language)
    assert (ran.stdout, ran.stderr, ran.error, ran.results) == (
        "é" * 99999 + "\n",
        "no\n",
        None,
        [],
    )
    ran = recall(server, language)
    assert (ran.stdout, ran.count) == ("42\n", count + 2)


@cells(
    "import os; print(os.getenv('A'), os.getenv('B', '-'))",
    "console.log(process.env.A, process.env.B ?? '-')",
    'echo "$(printenv A)" "${B--}"',
)
def test_a_calls_variables_lie_over_the_sandboxes_for_that_call(server, language, code):
    sandbox = {"A": "box", "not.for-bash": "", "LARGE": "x" * 60000}
    odd = "'$(x)\"\\\n!é"
    assert server.run(code, language, sandbox).stdout == "box -\n"
    assert server.run(code, language, sandbox, env_vars={"A": odd, "B": "b"}).stdout == f"{odd} b\n"
    assert server.run(code, language, sandbox).stdout == "box -\n"


def test_a_variable_that_comes_with_a_cell_that_does_not_compile_is_kept(server):
    code = "console.log(process.env.LATE)"
    assert server.run(code, "typescript", {"LATE": "1"}).stdout == "1\n"
    assert server.run("let = = 1", "typescript", {"LATE": "2"}).error["name"] == "SyntaxError"
    assert server.run(code, "typescript", {"LATE": "2"}).stdout == "2\n"


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "print(1, flush=True)\nwhile True: pass"),
        ("python", "!echo 1; sleep 999"),
        ("javascript", "console.log(1); for (;;);"),
        ("javascript", "await new Promise(go => setTimeout(go, 1)); console.log(1); for (;;);"),
        ("javascript", "console.log(1); await new Promise(() => {})"),
        ("typescript", "console.log(1); require('child_process').execSync('sleep 999')"),
        ("bash", "spin() { while :; do :; done; }; echo 1; spin; kept=0"),
        ("bash", "while :; do sh -c 'echo 1; sleep 999'; done"),
    ],
)
def test_a_client_that_leaves_interrupts_its_cell_alone(server, language, code):
    keep(server, language)
    with server.started(code, language=language, env_vars={"GONE": "1"}):
        # One that leaves while it waits for its turn never runs.
        with server.open("POST", "/execute", {"code": "exit(1)", "language": language}):
            pass
        assert server.request("GET", "/health")[0] == 200
    ran = recall(server, language)
    assert (ran.stdout, ran.stderr, ran.error) == ("42\n", "", None)
    assert server.run("printenv GONE", "bash").stdout == ""


@cells("import os; os._exit(3)", "process.exit(3)", "exit 3")
def test_a_kernel_that_dies_is_reported_and_replaced(server, language, code):
    keep(server, language)
    error = server.run(code, language).error
    assert error["name"] == "KernelDied" and "exited with 3" in error["value"]
    assert recall(server, language).stdout.strip() == ""
    keep(server, language)
    assert recall(server, language).stdout == "42\n"


def test_a_death_between_cells_is_told_to_the_next(server):
    for language, code in (("bash", "echo $$"), ("bash", "echo $PPID")):
        pid = int(server.run(code, language).stdout)
        os.kill(pid, 9)
        eventually(lambda pid=pid: not os.path.exists(f"/proc/{pid}"))
        ran = server.run("echo well", language)
        assert ran.stdout == "well\n" and "lost its state" in ran.stderr


def test_errors_have_names_and_tracebacks(server):
    error = server.run("def divide():\n    return 1 / 0\ndivide()").error
    assert (error["name"], error["value"]) == ("ZeroDivisionError", "division by zero")
    assert "return 1 / 0" in error["traceback"] and "\x1b" not in error["traceback"]
    error = server.run("function deep() { throw new RangeError('far') }\ndeep()", "js").error
    assert (error["name"], error["value"]) == ("RangeError", "far")
    assert "at deep (cell-" in error["traceback"] and "repl.js" not in error["traceback"]
    assert server.run("await Promise.reject(7)", "js").error["value"] == "7"
    for language in ("python", "js", "ts"):
        assert server.run("1 +* (", language).error["name"] == "SyntaxError"
    assert server.run("(exit 4)", "bash").error["value"] == "4"
    assert server.run("if true; then", "bash").error["value"] == "2"
    assert server.run("input()").error["name"] == "StdinNotImplementedError"
    assert server.run("cat; echo end", "bash").stdout == "end\n"


def test_javascript_cells_await_import_and_declare_again(server):
    (server.cwd / "mine.mjs").write_text("export default 2; export const three = 3")
    code = """import two, { three as tri } from './mine.mjs'
        import * as path from 'node:path'
        export const six = two * tri"""
    for language in ("js", "ts"):
        for _ in range(2):
            assert server.run(code, language).error is None
        ran = server.run("[six, path.sep, (await import('os')).EOL, require('os').EOL]", language)
        assert ran.results[0]["json"] == [6, "/", "\n", "\n"]
    typed = """import type { X } from 'nowhere'
        interface Point { x: number }
        enum Colour { Red, Blue }
        const point: Point = { x: await Promise.resolve(Colour.Blue) }; point"""
    assert server.run(typed, "ts").results[0]["json"] == {"x": 1}
    texts = {"2n ** 70n": f"{2**70}n", "null": "null", "Promise.resolve('a')": "a", "NaN": "NaN"}
    assert {code: server.run(code, "js").text for code in texts} == texts


def test_values_come_as_data(server):
    assert server.run("'a\\nb'").text == "a\nb"
    ran = server.run("import numpy as np; {'a': [np.int64(1), float('nan')], 2: np.eye(1)}")
    assert ran.results[0]["json"] == {"a": [1, None], "2": [[1.0]]}
    assert server.run("loop = []; loop.append(loop); loop").text == "[[...]]"
    code = """import pandas as pd
pd.DataFrame({'n': [1.5, None], 'at': pd.to_datetime(['2030-01-02', None]), 3: ['x', 'y']})"""
    (table,) = server.run(code).results
    assert table["data"] == {"n": [1.5, None], "at": ["2030-01-02T00:00:00", None], "3": ["x", "y"]}
    assert "<table" in table["html"]
    code = """from IPython.display import SVG, Markdown; from PIL import Image
display(SVG('<svg/>'), Markdown('*a*')); display({'a/b': 'c'}, raw=True)
Image.new('RGB', (1, 1))"""
    svg, markdown, other, image = server.run(code).results
    assert (svg["svg"], markdown["markdown"], other["extra"]) == ("<svg/>", "*a*", {"a/b": "c"})
    assert base64.b64decode(image["png"], validate=True)[1:4] == b"PNG" and image["jpeg"]
    assert image["is_main_result"] and not svg["is_main_result"]


def chart(server, code):
    prelude = "import datetime, matplotlib.pyplot as plt, pandas as pd\n"
    ran = server.run(f"{prelude}{code}\nplt.show()")
    (result,) = ran.results
    assert base64.b64decode(result["png"])[1:4] == b"PNG"
    return result["chart"]


def test_charts_of_points(server):
    line = chart(
        server,
        "plt.plot([1, 2], [10, 100], label='up'); plt.plot([]); plt.axhline(5)\n"
        "plt.title('T'); plt.xlabel('Time (s)'); plt.ylabel('Way [m]'); plt.yscale('log')",
    )
    assert line["elements"] == [{"label": "up", "points": [[1, 10], [2, 100]]}]
    wanted = {"type": "line", "title": "T", "x_label": "Time (s)", "x_unit": "s", "y_unit": "m"}
    assert line.items() >= {**wanted, "x_scale": "linear", "y_scale": "log"}.items()
    assert len(line["x_ticks"]) == len(line["x_tick_labels"]) > 1

    dots = chart(server, "plt.colorbar(plt.scatter([datetime.date(2030, 1, 2)], ['a'], c=[1]))")
    assert (dots["type"], dots["x_scale"], dots["y_scale"]) == (
        "scatter",
        "datetime",
        "categorical",
    )
    assert dots["elements"][0]["points"] == [["2030-01-02T00:00:00", "a"]]
    months = chart(
        server, "pd.Series([1, 2, 3], pd.date_range('2030', periods=3, freq='MS')).plot()"
    )
    assert months["elements"][0]["points"][1] == ["2030-02-01T00:00:00", 2]


def test_charts_of_shapes(server):
    code = """_, ((a, b, c), (d, e, f)) = plt.subplots(2, 3); plt.suptitle('All')
pd.DataFrame({'old': [1, 2], 'new': [3, 4]}, ['x', 'y']).plot.bar(ax=a)
b.barh(['p', 'q'], [5, 6]); c.pie([1, 3], labels=['few', 'many'])
d.boxplot([[1, 2, 3, 4, 99]], tick_labels=['box'], showmeans=True)
e.boxplot([[1, 2, 3, 4, 99]], tick_labels=['box'], orientation='horizontal', patch_artist=True)
f.imshow([[1]])"""
    whole = chart(server, code)
    assert (whole["type"], whole["title"]) == ("superchart", "All")
    bars, lying, pie, box, lying_box, image = whole["elements"]
    rows = [(bar["group"], bar["label"], bar["value"]) for bar in bars["elements"]]
    assert rows == [("old", "x", 1), ("old", "y", 2), ("new", "x", 3), ("new", "y", 4)]
    assert [(bar["label"], bar["value"]) for bar in lying["elements"]] == [("p", 5), ("q", 6)]
    assert [(part["label"], part["angle"]) for part in pie["elements"]] == [
        ("few", 90),
        ("many", 270),
    ]
    quartiles = {"first_quartile": 2, "median": 3, "third_quartile": 4}
    wanted = [{"label": "box", "min": 1, **quartiles, "max": 4, "outliers": [99]}]
    assert box["elements"] == lying_box["elements"] == wanted
    assert image["type"] == "unknown"


def test_contexts_are_apart_and_can_be_restarted_and_removed(server, new_context):
    directory = server.cwd / "it's $(here)"
    directory.mkdir()
    (directory / "json.py").write_text("raise SystemExit('imported at the start')")
    keep(server, "python")
    context = new_context(cwd=directory.name)
    listed = json.loads(server.request("GET", "/contexts")[1])
    assert listed[-1] == {"id": context, "language": "python", "cwd": str(directory)}
    assert server.run("kept", context_id=context).error["name"] == "NameError"
    assert server.run("import os; os.getcwd()", context_id=context).text == str(directory)

    for method, path, name in (("POST", "/restart", "Restarted"), ("DELETE", "", "Removed")):
        with server.started("print(1, flush=True)\nwhile True: pass", context_id=context) as cell:
            assert server.request(method, f"/contexts/{context}{path}")[0] == 200
            assert summary(cell).error["name"] == f"Context{name}"
        if path:
            assert server.run("os", context_id=context).error["name"] == "NameError"
    assert server.request("POST", "/execute", {"code": "", "context_id": context})[0] == 404


def test_a_new_machine_id_reseeds_what_the_user_has_not(server, new_context):
    context, machine_id = new_context(), server.cwd / "machine-id"

    def is_reseeded_after(code):
        states = "[hash(random.getstate()), hash(numpy.random.get_state()[1].tobytes())]"
        (before,) = server.run(f"{code}\n{states}", context_id=context).results
        machine_id.write_text(code)
        (after,) = server.run(states, context_id=context).results
        return [a != b for a, b in zip(before["json"], after["json"], strict=True)]

    setup = "import pathlib, random, numpy, interpreter.randomness as ours\n"
    setup += f"ours.MACHINE_ID = pathlib.Path('{machine_id}'); numpy.random.seed(1)"
    assert is_reseeded_after(setup) == [True, False]
    assert is_reseeded_after("random.seed(0); numpy.random.seed()") == [False, True]
    assert is_reseeded_after("random.seed()") == [True, True]
    assert is_reseeded_after("numpy.random.seed(seed=2)") == [True, False]


def test_a_context_takes_its_processes_with_it(server, new_context):
    context = new_context(language="bash")
    pid = int(server.run("sleep 999 & echo $!", context_id=context).stdout)
    assert host.process_status(pid)["State"][0] in "RSD"
    server.request("DELETE", f"/contexts/{context}")
    eventually(lambda: host.process_status(pid).get("State", "Z").startswith("Z"))


def test_a_client_that_does_not_read_cannot_fill_the_server(server):
    code = "yes $(printf x%.0s {1..999})"
    with server.started(code, language="bash") as cell:
        assert server.run("echo next", "bash").stdout == "next\n"
        assert summary(cell).error["name"] == "OutputLimitError"


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("/execute", {"code": "1", "language": "r"}, "the R kernel"),
        ("/contexts", {"language": "Java"}, "the Java kernel"),
        ("/contexts", {"language": "cobol"}, "unknown language 'cobol'"),
        ("/contexts", {"cwd": "/no/such"}, "/no/such"),
        ("/contexts", {"cwd": "a\0b"}, "not a directory"),
        ("/execute", {"code": "1", "language": "bash", "context_id": "a"}, "not both"),
        ("/execute", {}, "code is required"),
        ("/execute", {"code": 1}, "code must be"),
        ("/execute", {"code": "\ud800"}, "code must be"),
        ("/execute", {"code": "", "env_vars": {"A=": ""}}, "'A='"),
        ("/execute", {"code": "", "env_vars": {"A": 1}}, "the value of 'A'"),
        ("/execute", [], "JSON object"),
        ("/execute", b"\xff{", "not JSON"),
    ],
)
def test_a_bad_request_is_told_why(server, path, body, words):
    status, text = server.request("POST", path, body)
    assert status == 400 and words in text


@pytest.mark.slow
def test_a_request_has_64_mib_and_a_result_a_million_values(server):
    body = json.dumps({"code": "1"}).encode()
    assert server.request("POST", "/execute", body.ljust((64 << 20) - 1))[0] == 200
    status, text = server.request("POST", "/execute", body.ljust(256 << 20))
    assert status == 413 and str(64 << 20) in text
    assert len(server.run("[0] * 999_999").results[0]["json"]) == 999_999
    for code in ("[0] * 1_000_000", "[0] * 20_000_000"):
        assert "json" not in server.run(code).results[0]


@pytest.mark.slow
def test_a_sandbox_has_32_contexts(server, new_context):
    for _ in range(32 - len(json.loads(server.request("GET", "/contexts")[1]))):
        new_context(language="javascript")
    for _ in range(100):
        assert server.request("POST", "/contexts", {}) == (429, "a sandbox has at most 32 contexts")
