"""tools/bench works. What it measures is not judged here."""

import json
import subprocess

import pytest

from harness import REPO_DIR, SERVICES


@pytest.mark.slow
def test_every_figure_is_measured():
    if not (REPO_DIR / "build/bin/spaceport").exists():
        pytest.skip("tools/bench needs the build without sanitizers, in build/")
    command = [REPO_DIR / "tools/bench", "--json", "--runs=2", "--idle=1", "--patience=0"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr

    report = json.loads(result.stdout)
    assert len(report["samples_ms"]) == 5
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
    assert set(report["idle"]["services"]) == {"supervisor", *SERVICES}
    assert all(usage["pss_mib"] > 0 for usage in report["idle"]["services"].values())
