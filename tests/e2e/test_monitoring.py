"""The alerts and the dashboard."""

import json
import re

import pytest
import yaml

from harness import REPO_DIR, kube

DIR = kube.DEPLOY_DIR / "monitoring"
TARGET_LABELS = {"job", "instance", "service", "node"}
STRING = r'"(?:[^"\\]|\\.)*"'


def alerts():
    groups = yaml.safe_load((DIR / "alerts.yaml").read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


def panel_queries():
    panels = json.loads((DIR / "dashboard.json").read_text())["panels"]
    return [target for panel in panels for target in panel.get("targets", [])]


def defined_series():
    """The labels of each series that the services define."""
    series = {"up": set()}
    for path in [*REPO_DIR.glob("services/**/*.c"), *REPO_DIR.glob("libshared/**/*.c")]:
        pattern = rf"^METRIC_(\w+)\(\w+,((?:\s*{STRING},?)+)\);"
        for kind, arguments in re.findall(pattern, path.read_text(), re.M):
            if "tests" in path.relative_to(REPO_DIR).parts:
                continue
            joined = re.sub(r'"\s+"', "", arguments)
            name, _, *labels = json.loads(f"[{joined}]")
            if kind == "HISTOGRAM":
                series[f"{name}_bucket"] = {*labels, "le"}
                series[f"{name}_count"] = series[f"{name}_sum"] = set(labels)
            else:
                series[name] = set(labels)
    return series


def test_every_metric_and_label_is_one_that_the_services_define():
    series = defined_series()
    uses = [(rule["expr"], rule["annotations"]["summary"]) for rule in alerts()]
    uses += [(target["expr"], target.get("legendFormat", "")) for target in panel_queries()]
    for query, text in uses:
        selectors = re.findall(r"\b(up|(?:space|process)_\w+)\b(\{.*?\})?", query)
        assert selectors, query
        known = set(TARGET_LABELS)
        for name, selector in selectors:
            assert name in series, query
            assert set(re.findall(r"(\w+)[=!]", selector)) <= series[name] | TARGET_LABELS, query
            known |= series[name]
        grouped = re.findall(r"\w+", " ".join(re.findall(r"\b(?:by|on) \((.*?)\)", query)))
        shown = re.findall(r"\{\{ ?(?:\$labels\.)?(\w+)", text)
        assert {*grouped, *shown} <= known, query


def test_every_alert_has_a_case_and_a_remedy():
    cases = yaml.safe_load((DIR / "alerts_test.yaml").read_text())["tests"]
    checks = [check for case in cases for check in case["alert_rule_test"]]
    names = {rule["alert"] for rule in alerts()}
    assert names == {check["alertname"] for check in checks if "exp_alerts" in check}
    assert names == {check["alertname"] for check in checks if "exp_alerts" not in check}
    page = (REPO_DIR / "docs/monitoring.md").read_text()
    assert names == {f"Spaceport{name}" for name in re.findall(r"^\| `([A-Z]\w+)`", page, re.M)}


@pytest.mark.slow
@kube.needs("promtool")
def test_prometheus_passes_the_cases_and_parses_the_dashboards_queries(tmp_path):
    kube.run(tmp_path, "promtool", "test", "rules", DIR / "alerts_test.yaml")
    rules = [
        {"record": f"query{number}", "expr": target["expr"].replace("$__rate_interval", "5m")}
        for number, target in enumerate(panel_queries())
    ]
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    kube.run(tmp_path, "promtool", "check", "rules", "rules")
