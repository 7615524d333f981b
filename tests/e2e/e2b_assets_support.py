"""What the tests of E2B's templates and volumes share."""

import contextlib
from dataclasses import dataclass

from api_support import Tenant, tenant_with_cleanup
from harness.api import Api
from tenancy_support import new_key

SURFACES = ["native", "ecw"]


@dataclass
class Team:
    """An organization, and a client with a key of its own for both dialects."""

    tenant: Tenant
    api: Api

    def drive(self, driver):
        driver.env["E2B_API_KEY"] = f"e2b_{self.api.token}"
        return driver

    def output(self, template, command):
        """Of a command in a new sandbox, by the native dialect."""
        sandbox = self.api.create(template=template)
        result = self.api.run(sandbox, command)
        self.api.delete(sandbox)
        assert result.exit_code == 0, result
        return result.stdout.decode()


@contextlib.contextmanager
def new_team(stack):
    with tenant_with_cleanup(stack) as tenant:
        yield Team(tenant, new_key(stack, tenant, allowed_surfaces=SURFACES))
    for table in ("templates", "build_cache"):
        stack.sql(f"DELETE FROM {table} WHERE org_id = '{tenant.org_id}'")
