"""code-interpreter-v1 in real sandboxes, through each of its SDKs. The old one comes by TLS.

test_interpreter_server.py has the finer points of its server.
"""

import base64
import json

import pytest

from harness import REPO_DIR
from stock_support import install_stock

pytestmark = pytest.mark.slow

NAME = "code-interpreter-v1"
PLOT = """import matplotlib.pyplot as plt
plt.plot([1, 2], [3, 4], label='up'); plt.title('Rise'); plt.show()"""
TABLE = "import pandas as pd; pd.DataFrame({'a': [1, 2], 'b': ['x', 'é']})"
FAIL = "def divide():\n    return 1 / 0\ndivide()"
# It ends only if its first line reaches the client while it runs.
HANDSHAKE = """import os, time
print('waiting', flush=True)
while not os.path.exists('go'): time.sleep(0.1)
print('went')"""
DRAW = "import random, numpy; [random.random(), numpy.random.rand()]"


@pytest.fixture(scope="module")
def sdk_stack(sdks, stack, tmp_path_factory):
    install_stock(stack, NAME, tmp_path_factory.mktemp("install"))
    yield stack
    for sandbox in stack.api.request("GET", f"/v1/sandboxes?template={NAME}").expect(200)["data"]:
        stack.api.delete(sandbox["id"])
    stack.cli("template", "rm", "-f", NAME)
    stack.cli("template", "prune")


def test_run_code(py):
    @py.run
    async def _(sdk):
        box = await sdk.interpreter.Sandbox.create(timeout=3000, envs={"A": "box", "B": "box"})
        assert box._jupyter_url.startswith("http://" if sdk.is_new else "https://")
        assert (await box.run_code("x = 6")).execution_count == 1
        assert (await box.run_code("x * 7")).text == "42"

        lines = []

        async def on_stdout(message):
            lines.append(str(message))
            await box.files.write("go", "")

        await box.run_code(HANDSHAKE, on_stdout=on_stdout)
        assert "".join(lines) == "waiting\nwent\n"

        ran = await box.run_code(PLOT)
        (plot,) = ran.results
        assert base64.b64decode(plot.png)[1:4] == b"PNG"
        assert {"png", "chart"} <= set(plot.formats())
        assert (plot.chart.type, plot.chart.title) == ("line", "Rise")
        assert plot.chart.elements[0].points == [(1, 3), (2, 4)]
        assert plot.chart.to_dict()["elements"][0]["label"] == "up"
        assert json.loads(ran.to_json())["results"][0]["png"] == plot.png
        (table,) = (await box.run_code(TABLE)).results
        assert table.data == {"a": [1, 2], "b": ["x", "é"]}
        assert "<table" in table.html

        errors = []
        ran = await box.run_code(FAIL, on_error=errors.append)
        assert errors == [ran.error]
        assert json.loads(ran.error.to_json())["name"] == "ZeroDivisionError"
        assert "return 1 / 0" in ran.error.traceback

        with sdk.raises(sdk.TimeoutException):
            await box.run_code("x = 7\nwhile True: pass", timeout=5)
        assert (await box.run_code("x")).text == "7"

        code = "[os.environ[name] for name in ('A', 'B', 'E2B_SANDBOX_ID')]"
        ran = await box.run_code(code, envs={"B": "call"})
        assert ran.results[0].json == ["box", "call", box.sandbox_id]
        ran = await box.run_code("echo $B $PWD $USER", language="bash")
        assert ran.logs.stdout == ["box /home/user user\n"]

        context = await box.create_code_context(cwd="/tmp", language="bash")
        assert context in await box.list_code_contexts()
        await box.run_code("y=1", context=context)
        assert (await box.run_code("echo $y $PWD", context=context)).logs.stdout == ["1 /tmp\n"]
        await box.restart_code_context(context)
        assert (await box.run_code("echo $y $PWD", context=context)).logs.stdout == ["/tmp\n"]
        await box.remove_code_context(context)
        with sdk.raises(sdk.NotFoundException):
            await box.run_code("true", context=context)
        for language, name in (("r", "R"), ("java", "Java")):
            with sdk.raises(sdk.SandboxException, f"the {name} kernel"):
                await box.run_code("1", language=language)
        await box.kill()


def test_run_code_from_javascript(js):
    js.run(
        r"""
        // It loads the other build of `e2b`, and so has error classes of its own.
        const { NotFoundError, SandboxError, TimeoutError } = interpreter
        const box = await interpreter.Sandbox.create({ timeoutMs: 3e6, envs: { A: 'box' } })
        const run = (code, options) => box.runCode(code, { timeoutMs: 300_000, ...options })
        await run('x = 6')
        assert.equal((await run('x * 7')).text, '42')

        let printed = ''
        await run(HANDSHAKE, {
          onStdout: async ({ line }) => { printed += line; await box.files.write('go', '') },
        })
        assert.equal(printed, 'waiting\nwent\n')

        const ran = await run(PLOT)
        const [plot] = ran.results
        assert.equal(Buffer.from(plot.png, 'base64').toString('latin1', 1, 4), 'PNG')
        assert(plot.formats().includes('png'))
        assert.deepEqual(plot.chart.elements, [{ label: 'up', points: [[1, 3], [2, 4]] }])
        assert.equal(JSON.parse(JSON.stringify(ran)).results[0].png, plot.png)
        assert.deepEqual((await run(TABLE)).results[0].data, { a: [1, 2], b: ['x', 'é'] })
        const { error } = await run(FAIL)
        assert.equal(error.name, 'ZeroDivisionError')
        assert.match(error.traceback, /return 1 \/ 0/)
        await raises(TimeoutError, /timed out/, run('x = 7\nwhile True: pass', { timeoutMs: 5000 }))
        assert.equal((await run('x')).text, '7')

        for (const [language, type] of [['javascript', ''], ['typescript', ': string']]) {
          await run(`import os from 'os'; const a${type} = await process.env.A`, { language })
          await raises(TimeoutError, /./, run('for (;;);', { language, timeoutMs: 5000 }))
          const ran = await run('[a, os.EOL, process.env.B]', { language, envs: { B: 'b' } })
          assert.deepEqual(ran.results[0].json, ['box', '\n', 'b'])
        }

        const context = await box.createCodeContext({ cwd: '/tmp' })
        assert.deepEqual((await box.listCodeContexts()).at(-1), context)
        assert.equal((await run('import os; os.getcwd()', { context })).text, '/tmp')
        await box.restartCodeContext(context)
        assert.equal((await run('os', { context })).error.name, 'NameError')
        await box.removeCodeContext(context)
        await raises(NotFoundError, /not found/, run('1', { context }))
        await raises(SandboxError, /the R kernel/, box.createCodeContext({ language: 'r' }))
        await box.kill()
        """,
        HANDSHAKE=HANDSHAKE,
        PLOT=PLOT,
        TABLE=TABLE,
        FAIL=FAIL,
    )


def test_each_sandbox_has_its_own_random_numbers(py_one):
    async def draw(box):
        return (await box.run_code(DRAW)).results[0].json

    async def draw_elsewhere(box):
        node = await box.run_code("[Math.random(), crypto.randomUUID()]", language="javascript")
        bash = await box.run_code("echo $RANDOM $RANDOM $RANDOM", language="bash")
        return [*node.results[0].json, *bash.logs.stdout]

    @py_one.run
    async def _(sdk):
        first, second = [await sdk.interpreter.Sandbox.create(timeout=3000) for _ in range(2)]
        assert len({*await draw(first), *await draw(second)}) == 4
        assert len({*await draw_elsewhere(first), *await draw_elsewhere(second)}) == 6
        await second.kill()

        (child,) = await first.fork(timeout=3000)
        assert len({*await draw(first), *await draw(child)}) == 4
        assert (await child.run_code("!printf $E2B_SANDBOX_ID")).logs.stdout == [child.sandbox_id]
        await child.kill()

        # A pause changes nothing.
        copies = "import copy; next = [copy.deepcopy(random._inst).random(),"
        copies += " copy.deepcopy(numpy.random.mtrand._rand).rand()]; next"
        expected = (await first.run_code(copies)).results[0].json
        await first.pause()
        await first.connect(timeout=3000)
        assert await draw(first) == expected

        await first.run_code("random.seed(1); numpy.random.seed(1)")
        (child,) = await first.fork(timeout=3000)
        assert await draw(first) == await draw(child)
        await child.kill()
        await first.kill()


def test_a_kernel_out_of_memory_and_a_killed_server_are_replaced(py_one):
    @py_one.run
    async def _(sdk):
        box = await sdk.interpreter.Sandbox.create(timeout=3000)
        ran = await box.run_code("hoard = []\nwhile True: hoard.append(b'x' * 2**26)")
        assert ran.error.name == "KernelDied"
        assert "memory" in ran.error.value
        code = "import bs4, openpyxl, requests, scipy, seaborn, sklearn, sympy; 'hoard' in dir()"
        assert (await box.run_code(code, timeout=900)).text == "False"

        async def is_back():
            try:
                return (await box.run_code("'sympy' in dir()")).text == "False"
            except sdk.SandboxException:
                return False

        server = (await box.run_code("import os; os.getppid()")).text
        await box.commands.run(f"kill -KILL {server}")
        await sdk.eventually(is_back, timeout=500)
        await box.kill()


def test_the_example_plots(py_one):
    assert "line chart" in py_one.script(REPO_DIR / "examples/e2b_interpreter.py")
    assert (py_one.cwd / "squares.png").read_bytes()[1:4] == b"PNG"
