"""tools/bench works. Its times are not judged here."""

import json
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from benchmarks import containers
from benchmarks.main import SECTIONS

from harness import REPO_DIR, SERVICES
from harness.waiting import SLOWNESS

pytestmark = pytest.mark.slow


def bench(section, runs):
    if not (REPO_DIR / "build/bin/spaceport").exists():
        pytest.skip("tools/bench needs the build without sanitizers, in build/")
    programs = SECTIONS[section].PROGRAMS
    if not all(shutil.which(name, path="/usr/bin:/usr/sbin") for name in programs):
        pytest.skip(f"this needs the packages {', '.join(programs.values())}")
    options = ["--json", f"--runs={runs}", "--idle=1", "--patience=0"]
    result = subprocess.run(
        [REPO_DIR / "tools/bench", section, *options],
        capture_output=True,
        text=True,
        timeout=600 * SLOWNESS,
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_every_figure_of_a_create_is_measured():
    report = bench("create", 2)
    assert report["not_measured"] == containers.left_out(())
    beside = {f"{name}_run" for name in containers.OPTIONAL if name not in report["not_measured"]}
    assert set(report["beside"]) == beside
    assert len(report["samples_ms"]) == 5 + len(beside)
    for name, samples in report["samples_ms"].items():
        assert len(samples) == 2
        assert report["times_ms"][name] == {
            "p50": min(samples),
            "p90": max(samples),
            "p99": max(samples),
        }
    times = report["times_ms"]
    assert report["ratios"]["cold_create"]["p50"] == pytest.approx(
        times["cold_create"]["p50"] / times["bare_restore"]["p50"]
    )
    assert report["spread"]["ratio"] == times["pool_create"]["p90"] / times["pool_create"]["p50"]
    assert set(report["idle"]["services"]) == {"supervisor", *SERVICES}
    assert all(usage["pss_mib"] > 0 for usage in report["idle"]["services"].values())


def test_suspend_wake_and_fork_are_compared_with_their_baselines():
    report = bench("lifecycle", 1)
    assert set(report) == {"version", "host", "lifecycle"}
    ratios, times = report["lifecycle"]["ratios"], report["lifecycle"]["times_ms"]
    assert set(ratios) == {"suspend", "wake", "fork", "ten_children"}
    for name, ratio in ratios.items():
        assert ratio["p50"] == pytest.approx(times[name]["p50"] / times[ratio["baseline"]]["p50"])
    assert times["ten_forks"]["p50"] > times["fork"]["p50"]


def test_a_command_is_compared_with_the_agents_own():
    report = bench("command", 1)["command"]
    (ours,), (bare,) = report["samples_ms"]["command"], report["samples_ms"]["bare_command"]
    assert report["ratios"]["command"]["p50"] == pytest.approx(ours / bare)


def test_many_creates_at_once_are_compared_with_bare_restores():
    report = bench("burst", 1)["burst"]
    (ours,), (bare,) = report["samples_ms"]["creates"], report["samples_ms"]["restores"]
    assert report["rate"]["ratio"] == pytest.approx(bare / ours)


def test_a_loaded_stack_is_compared_with_an_empty_one():
    report = bench("loaded", 1)["loaded"]
    for name in ("create", "command"):
        (loaded,), (empty,) = report["samples_ms"][name], report["samples_ms"][f"empty_{name}"]
        assert report["ratios"][name]["p50"] == pytest.approx(loaded / empty)


def chart(directory, *reports):
    paths = [directory / f"{number}.json" for number in range(len(reports))]
    for path, report in zip(paths, reports, strict=True):
        path.write_text(json.dumps(report))
    command = [REPO_DIR / "tools/bench", "--chart", *paths]
    return subprocess.run(command, capture_output=True, text=True, timeout=60 * SLOWNESS)


def test_the_chart_joins_reports_and_judges_times_and_rates(tmp_path):
    ratios = {"command": {"p50": 1.3, "target": 1.15}}
    times = {"host": "a <host>", "command": {"runtime": "qemu-emulated", "ratios": ratios}}
    rates = {"burst": {"rate": {"ratio": 0.9, "least": 0.85}}}
    picture = ElementTree.fromstring(chart(tmp_path, times, rates).stdout)
    texts = [each.text for each in picture.findall("{*}text")]
    assert {"1.30", "≤ 1.15, missed", "0.90", "≥ 0.85, met"} <= set(texts)
    assert "a <host>; qemu-emulated (software emulation, not Firecracker)" in texts
    _, slower, rarer = picture.findall("{*}rect")
    assert float(slower.get("x")) == pytest.approx(
        float(rarer.get("x")) + float(rarer.get("width")), abs=0.2
    )


@pytest.mark.parametrize("report", [{}, [1], {"burst": {}}])
def test_the_chart_refuses_other_json(tmp_path, report):
    result = chart(tmp_path, report)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("bench: ")


def test_the_last_round_is_compared_with_the_first():
    report = bench("rounds", 1)["rounds"]
    (first,), (last,) = report["samples_ms"]["first"], report["samples_ms"]["last"]
    assert report["ratios"]["last"]["p50"] == pytest.approx(last / first)


def test_uploaded_bytes_follow_what_was_written_and_not_the_size():
    cases = bench("capture", 1)["capture"]["cases"]
    assert {case["memory_mib"] for case in cases} == {512, 4096}
    for case in cases:
        assert case["dirty_mib"] < case["uploaded_mib"] < 1.25 * case["dirty_mib"] + 32, case


def test_a_create_with_a_volume_is_compared_with_one_without():
    report = bench("volumes", 1)["volumes"]
    (plain,), (mounted,) = report["samples_ms"]["seed"], report["samples_ms"]["writer"]
    assert report["ratios"]["writer"]["p50"] == pytest.approx(mounted / plain)


def test_a_rebuild_is_compared_with_the_first_build():
    report = bench("builds", 1)["builds"]
    (first,), (again,) = report["samples_ms"]["first"], report["samples_ms"]["unchanged"]
    assert report["ratios"]["unchanged"]["p50"] == pytest.approx(again / first)


def test_the_gateway_is_compared_with_squid():
    report = bench("gateway", 1)["gateway"]
    for name in ("requests", "connections", "bulk"):
        load = report["loads"][name]
        assert load["ratio"] == load["gateway"]["samples"][0] / load["squid"]["samples"][0]
    assert 0 < report["idle_sandbox_kib"] < 256


def test_injection_is_compared_with_interception():
    loads = bench("injection", 1)["injection"]["loads"]
    assert loads
    assert all(load["ratio"] > 0 for load in loads.values())


def test_files_and_ports_are_compared_with_a_raw_copy():
    loads = bench("transfer", 1)["transfer"]["loads"]
    assert set(loads) == {"file_in", "file_out", "port_in", "port_out"}
    for load in loads.values():
        assert load["ratio"] == load["samples"]["ours"][0] / load["samples"]["raw"][0]


def test_an_echo_is_compared_with_the_bare_round_trips():
    samples = bench("keystroke", 5)["keystroke"]["samples_ms"]
    assert {name: len(taken) for name, taken in samples.items()} == dict.fromkeys(
        ("echo", "bare_echo", "ping"), 5
    )


def test_the_memory_of_open_streams_is_measured():
    kinds = bench("streams", 100)["streams"]["kinds"]
    assert kinds
    assert all(kind["kib_each"]["api"] > 0 for kind in kinds.values())


def test_a_large_template_is_compared_with_seed():
    figures = bench("templates", 1)["templates"]
    [large], [seed] = (figures["samples_ms"][name] for name in ("large", "seed"))
    assert figures["ratios"]["large"]["p50"] == pytest.approx(large / seed)


def test_the_dialects_are_compared():
    figures = bench("e2b", 1)["e2b"]
    for kind in ("create", "command", "login"):
        [ours], [native] = (figures["samples_ms"][f"{side}_{kind}"] for side in ("e2b", "native"))
        assert figures["ratios"][f"e2b_{kind}"]["p50"] == pytest.approx(ours / native)


def test_the_large_cluster_is_compared_with_the_small():
    report = bench("scale", 1)["scale"]
    assert report["sizes"]["large"] == {"nodes": 500, "rows": 100_000}
    times = report["times_ms"]
    for name, ratio in report["ratios"].items():
        assert ratio["p50"] == pytest.approx(times[name]["p50"] / times[ratio["baseline"]]["p50"])
    assert 0 < report["load"]["slowest_per_second"] <= report["load"]["creates"]
