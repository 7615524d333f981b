"""Connections to an agent that vm-manager opens ahead of their calls."""

import time

import pytest

from harness import eventually
from harness.vms import metric


def runs_on_a_spare(stack, sandbox, after_s=0.2):
    def count():
        return metric(stack, "vm-manager", 'space_agent_connections_total{kind="spare"}')

    time.sleep(after_s)
    before = count()
    assert stack.api.run(sandbox, "echo hi").stdout == b"hi\n"
    return count() > before


def test_commands_use_spares_before_and_after_a_suspend(stack, sandbox):
    eventually(lambda: runs_on_a_spare(stack, sandbox))
    stack.api.act(sandbox, "suspend")
    stack.api.act(sandbox, "wake")
    eventually(lambda: runs_on_a_spare(stack, sandbox))


@pytest.mark.slow
def test_a_spare_outlasts_the_agents_wait_for_a_request(stack, sandbox):
    eventually(lambda: runs_on_a_spare(stack, sandbox))
    assert runs_on_a_spare(stack, sandbox, after_s=65)
