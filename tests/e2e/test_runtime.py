"""A node uses Firecracker only where a guest boots under it, and never emulates unasked."""

import json
import os

import pytest

from harness import RUNTIME


def program(directory, name, version):
    """Stands in for a wrong or broken installation: it knows its version, and nothing else."""
    path = directory / name
    path.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exec echo "{version}"\necho broken\n')
    path.chmod(0o755)
    return path


def installed(directory, firecracker="Firecracker v1.16.1", jailer="Jailer v1.16.1"):
    return {
        "SPACE_FIRECRACKER_BIN": program(directory, "firecracker", firecracker),
        "SPACE_JAILER_BIN": program(directory, "jailer", jailer),
    }


def refusal(new_stack, settings):
    result = new_stack(settings, start=False).up(check=False)
    assert result.returncode != 0
    return result.stderr.decode()


def test_emulation_must_be_allowed(new_stack):
    settings = {
        "SPACE_RUNTIME": "auto",
        "SPACE_ALLOW_EMULATION": 0,
        "SPACE_FIRECRACKER_BIN": "/nonexistent/firecracker",
    }
    said = refusal(new_stack, settings)
    assert "SPACE_FIRECRACKER_BIN=/nonexistent/firecracker" in said
    assert "SPACE_ALLOW_EMULATION=1" in said


@pytest.mark.parametrize(
    ("versions", "message"),
    [
        ({"firecracker": "Firecracker v1.9.1", "jailer": "Jailer v1.9.1"}, "1.16.1 or later"),
        ({"jailer": "Jailer v1.17.0"}, "not the jailer of"),
    ],
)
def test_an_unfit_firecracker_is_named(new_stack, tmp_path, versions, message):
    settings = {"SPACE_RUNTIME": "firecracker", **installed(tmp_path, **versions)}
    assert message in refusal(new_stack, settings)


def probes(stack):
    return stack.log("vm-manager").count("booting a guest")


def remembered(stack):
    return json.loads((stack.dir / "vm-manager/runtime-probe.json").read_text())


@pytest.mark.skipif(
    "SPACE_TEST_LAB" in os.environ,
    reason="NOT RUN in the lab: it falls back to QEMU, and emulation inside emulation is too slow",
)
@pytest.mark.skipif(not os.path.exists("/dev/kvm"), reason="NOT RUN: there is no /dev/kvm to try")
def test_where_no_guest_boots_the_node_says_so_and_remembers(new_stack, tmp_path):
    stack = new_stack({"SPACE_RUNTIME": "auto", **installed(tmp_path)}, start=False)
    assert b"not a security boundary" in stack.up().stderr
    assert stack.status()["runtime"] == "qemu-emulated"
    assert "no guest boots on this KVM" in stack.log("vm-manager")
    assert remembered(stack)["works"] is False
    assert "broken" in remembered(stack)["reason"]

    stack.kill("vm-manager")
    stack.wait_ready()
    assert probes(stack) == 1
    assert "remembered" in stack.log("vm-manager")


@pytest.mark.skipif(RUNTIME != "firecracker", reason="NOT RUN on QEMU: it needs a KVM that works")
def test_where_a_guest_boots_firecracker_is_chosen_and_remembered(new_stack, first_stack):
    stack = new_stack(
        {
            "SPACE_RUNTIME": "auto",
            "SPACE_FULL_SNAPSHOTS": 1,
            "SPACE_DEFAULT_MEMORY_MIB": 128,
            "SPACE_WARM_POOL_SIZE": 0,
        }
    )
    assert stack.status()["runtime"] == "firecracker"
    assert remembered(stack)["works"] is True
    assert 'kind="full",result="ok"' in stack.metrics("vm-manager")
    # This stack is a copy of the first, and so starts with its answer.
    assert (probes(first_stack), probes(stack)) == (1, 0)
    assert stack.cli("run", "--", "echo", "hi").stdout == b"hi\n"
