"""The operator's egress settings: profiles and platform denies, from start-up to the origin."""

import json
import subprocess

import pytest

from harness import BIN_DIR, Stack
from harness.origins import allow

A, B, FRONT = "a.example.test", "b.example.test", "a.front.test"
HEADER = "X-Space-Egress-Profiles"


def ssh(*names: str) -> list[dict[str, object]]:
    return [{"domain": name, "ports": [22]} for name in names]


PROFILES = {"mirror": {"allow": ssh(A, FRONT)}, "telemetry": {"default": True, "allow": ssh(B)}}
RULES = '"allow": [{"domain": "a.test"}]'


@pytest.mark.parametrize("service", ["api", "gateway"])
@pytest.mark.parametrize(
    "profiles, place",
    [
        ('{"a":\n  {,', "line 2, column 4"),
        (
            f'{{"twice": {{{RULES}}}, "twice": {{{RULES}}}}}',
            "duplicate object key near '\"twice\"'",
        ),
        (f'{{"a": {{{RULES}, "defualt": true}}}}', "profiles.a.defualt: unknown field"),
        ('{"a": {"allow": [{"wildcard_domain": "*.a.test"}]}}', "profiles.a.allow[0].wildcard"),
    ],
)
def test_bad_profiles_stop_the_start_and_name_the_place(tmp_path, service, profiles, place):
    env = {
        "SPACE_USER": "nobody",
        "SPACE_EGRESS_PROFILES": profiles,
        "SPACE_DATABASE_URL": f"host={tmp_path}",
        "SPACE_ADMIN_PASSWORD_FILE": tmp_path / "password",
        "SPACE_GATEWAY_STATE_DIR": tmp_path / "gateway",
        "SPACE_SLOT_DIR": tmp_path / "slots",
    }
    result = subprocess.run(
        [BIN_DIR / f"spaceport-{service}"], env=env, capture_output=True, timeout=120, check=False
    )
    assert result.returncode == 1
    error = json.loads(result.stderr.splitlines()[-1])["error"]
    assert error.startswith("SPACE_EGRESS_PROFILES: ") and place in error


def reached(stack: Stack, origins, sandbox: str) -> set[str]:
    """The names whose origins have seen a connection when the guest has tried them all."""
    origins.forget()
    script = f"for name in {A} {B} {FRONT}; do (read -r < /dev/tcp/$name/22); done"
    stack.api.run(sandbox, ["bash", "-c", script])
    return {origin.name for origin in (origins.a, origins.b, origins.front) if origin.connections}


@pytest.mark.slow
def test_profiles_only_add_and_their_names_are_fixed_for_life(new_stack, origins):
    settings = {"SPACE_EGRESS_PROFILES": json.dumps(PROFILES), "SPACE_EGRESS_DENY": "*.front.test"}
    stack = new_stack({**origins.authority.settings, **settings, "SPACE_WARM_POOL_SIZE": 0})
    api = stack.api

    def create(header: str, **options):
        body = {"template": "seed"}
        return api.request("POST", "/v1/sandboxes", body, headers={HEADER: header}, **options)

    for bad in ("", "mirror", "+mirror  -telemetry", "+mirror +mirror", "+mirror -mirror", "+no"):
        assert HEADER in json.dumps(create(bad).expect(400))

    plain = api.create()
    assert api.get(plain)["egress_profiles"] == ["telemetry"]
    assert reached(stack, origins, plain) == {B}
    denying = allow(*ssh(A))
    denying["egress"]["deny"] = [{"domain": B}]
    api.act(plain, "update", {"network_policy": {"mode": "set", "policy": denying}})
    assert reached(stack, origins, plain) == {A}
    api.delete(plain)

    chosen = api.finish(create("+mirror -telemetry", key="once"))["target_id"]
    assert api.finish(create("-telemetry +mirror", key="once"))["target_id"] == chosen
    assert create("+mirror", key="once").status == 409
    assert reached(stack, origins, chosen) == {A}
    check = f"/v1/sandboxes/{chosen}/egress-check"
    verdicts = [api.request("POST", check, {"url": f"tcp://{name}:22"}) for name in (A, FRONT)]
    assert [verdict.expect(200)["rule"] for verdict in verdicts] == [
        f"profiles.mirror.allow[0] domain {A} ports 22",
        "SPACE_EGRESS_DENY[0] wildcard_domain *.front.test",
    ]

    for verb in ("pause", "resume", "suspend", "wake"):
        api.act(chosen, verb)
    [child] = api.fork(chosen)
    assert api.get(child)["egress_profiles"] == ["mirror"]
    assert reached(stack, origins, chosen) == reached(stack, origins, child) == {A}
    api.delete(child)

    # A profile that has gone allows nothing, and a new default does not take its place.
    stack.down()
    stack.settings["SPACE_EGRESS_PROFILES"] = json.dumps({"telemetry": PROFILES["telemetry"]})
    stack.up()
    assert api.get(chosen)["egress_profiles"] == ["mirror"]
    assert reached(stack, origins, chosen) == set()
    assert "mirror" in json.dumps(api.submit(chosen, "fork", {"count": 1}).expect(503))
