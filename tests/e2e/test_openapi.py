"""Schemathesis tries every operation of the OpenAPI document on a stack of its own.

Each gets an example that must succeed, and then generated requests, valid and not. No reply may be
a 5xx or depart from the document, and no request that breaks the document may succeed.
"""

import contextlib
import re
import socketserver
import threading
from pathlib import Path

import pytest

from conftest import managed_stack
from harness import free_port, host
from harness.origins import Resolver
from openapi_support import LOCATOR, World

# They cannot succeed here, but what they answer is checked like the rest.
NO_SUCCESS = {"terminate_node": "a stack's only node cannot be given up"}


def unroutable_packets():
    """How many the programs of this network namespace have tried to send out of it."""
    network = Path("/proc/thread-self/net")
    names, values = (line.split() for line in (network / "snmp").read_text().splitlines()[:2])
    ipv6 = (network / "snmp6").read_text() if (network / "snmp6").exists() else ""
    counts = [values[names.index("OutNoRoutes")], *re.findall(r"Ip6OutNoRoutes\s+(\d+)", ipv6)]
    return sum(map(int, counts))


@contextlib.contextmanager
def resolver_that_knows_no_name():
    resolver = Resolver()

    def answer(request, peer, _):
        request[1].sendto(resolver.answer(request[0]), peer)

    with socketserver.UDPServer(("127.0.0.1", free_port()), answer) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield "{}:{}".format(*server.server_address)
        server.shutdown()


@pytest.fixture
def world(first_stack):
    """Generated hosts lead nowhere: the stack has only loopback, a resolver of the test's, and
    an operator who denies every address."""
    with host.closed_network(), resolver_that_knows_no_name() as resolver:
        settings = {
            "SPACE_GATEWAY_RESOLVER": resolver,
            "SPACE_EGRESS_DENY": "0.0.0.0/0,::/0",
            # A reference is read only when a guest uses it, which none does.
            "SPACE_VAULT_ADDRESS": f"http://127.0.0.1:{free_port()}",
            "SPACE_VAULT_TOKEN": "unused",
            "SPACE_SECRET_LOCATORS": f"vault:{LOCATOR}",
            "SPACE_WARM_POOL_SIZE": 0,
            "SPACE_MAX_VOLUME_GIB": 1,
            "SPACE_VOLUME_HELPER_IDLE_S": 3600,
        }
        with managed_stack(settings) as stack:
            stack.copy_from(first_stack)
            stack.up()
            before = unroutable_packets()
            yield World(stack)
            assert unroutable_packets() == before


@pytest.mark.parametrize(
    "count", [pytest.param(2, id="brief"), pytest.param(10, id="thorough", marks=pytest.mark.slow)]
)
def test_every_operation_keeps_to_the_document(world, count, tmp_path):
    # Imported here, since it would slow down every other run of the tests.
    from openapi_trial import Trial

    trial = Trial(world, tmp_path, count, is_thorough=count > 2)
    for operation in trial.operations():
        trial.run(operation)
    assert not trial.findings, "\n\n".join(trial.findings.values())
    assert set(trial.failed_examples) == set(NO_SUCCESS), trial.failed_examples
