"""Every public method of E2B's clients is called by a test that passes. This file runs last."""

import types

import pytest

from harness import REPO_DIR, sdk_coverage


@pytest.fixture(scope="module")
def surface(sdks):
    return sdk_coverage.surface()


def test_the_clients_are_listed_in_depth(surface):
    assert surface >= {
        "python-old Commands.run",
        "python-old AsyncPty.resize",
        "python-old Sandbox.kill (static)",
        "python-new AsyncVolume.list (static)",
        "python-new TemplateBuilder.run_cmd",
        "python-new interpreter.AsyncSandbox.run_code",
        "npm Filesystem.watchDir",
        "npm SandboxApi.kill (static)",
        "npm interpreter.Sandbox.runCode",
        "npm waitForPort",
        "cli sandbox exec",
        "cli sandbox snapshot create",
    }


def test_only_what_a_scenario_calls_is_covered(surface, py_one, js):
    @py_one.run
    async def _(sdk):
        sdk.wait_for_port(80)

    js.run("waitForPort(80)")
    missing = sdk_coverage.uncovered(surface, js.calls)
    assert {"python-new wait_for_port", "npm waitForPort"}.isdisjoint(missing)
    assert {"python-old wait_for_port", "python-new wait_for_url", "npm waitForURL"} <= set(missing)


def test_a_scenario_that_fails_says_where_and_covers_nothing(py_one, js):
    async def scenario(sdk):
        assert sdk.wait_for_port(80).get_cmd() == "something else"

    with pytest.raises(pytest.fail.Exception, match=r"(?s)coverage.py\", line.*right: 'something"):
        py_one.run(scenario)
    with pytest.raises(pytest.fail.Exception, match=r"(?s)something else.*coverage.py:\d+"):
        js.run("assert.equal(waitForPort(80).getCmd(), 'something else')")
    assert not js.calls


def judge(surface, recorder, config):
    missing = sdk_coverage.uncovered(surface, recorder.calls)
    if missing and (gaps := recorder.gaps(config)):
        recorder.notice = (
            f"THE COVERAGE OF E2B'S CLIENTS WAS NOT CHECKED: {', '.join(gaps)}. This run left"
            f" {len(missing)} of {len(surface)} methods uncalled. Use tools/test --all."
        )
        pytest.skip(recorder.notice)
    assert not missing, "no passing test calls:\n" + "\n".join(missing)


def test_one_uncalled_method_fails_a_whole_run_and_a_part_says_so(surface):
    recorder, config = sdk_coverage.Recorder(), types.SimpleNamespace(args=[])
    recorder.files = {path.name for path in (REPO_DIR / "tests/e2e").iterdir()}
    recorder.calls = surface - {"npm Pty.resize", "npm Sandbox.getMcpUrl"}
    with pytest.raises(AssertionError, match=r"calls:\s+npm Pty.resize\s+assert"):
        try:
            judge(surface, recorder, config)
        except pytest.skip.Exception:
            pytest.fail("a whole run was taken for a part")
    recorder.not_run.add("a test")
    with pytest.raises(pytest.skip.Exception, match="NOT CHECKED: 1 of their tests did not run"):
        judge(surface, recorder, config)


def test_every_public_method_is_called_or_left_out(surface, pytestconfig):
    judge(surface, pytestconfig.pluginmanager.get_plugin("sdk-coverage"), pytestconfig)
