"""The only node of a stack, through the routes that manage nodes. test_cluster.py has several."""

import json

from api_support import administrator, flat_error
from harness.waiting import eventually
from tenancy_support import ADMIN, audit_log


def test_the_only_node_has_no_lease_and_cannot_be_terminated(stack):
    admin = administrator(stack)
    [node] = admin.request("GET", f"{ADMIN}/nodes").expect(200)["data"]
    assert (node["scheduling_status"], node["lease_ends_at"]) == ("active", None)
    assert not (stack.run_dir / "slots/lease").exists()
    path = f"{ADMIN}/nodes/{node['id']}"
    assert admin.request("POST", f"{path}:terminate").status == 409
    flat_error(admin.request("POST", f"{path}:drain", {"mode": "soon"}), 400, "invalid_request")
    flat_error(admin.request("POST", f"{path[:-12]}{'0' * 12}:cordon"), 404, "not_found")
    assert admin.request("GET", path).expect(200)["scheduling_status"] == "active"


def test_a_drain_of_the_only_node_says_what_cannot_move(stack, sandbox):
    admin = administrator(stack)
    access = {"SPACE_API_TOKEN": admin.token}
    [node] = json.loads(stack.cli("node", "ls", "--json", env=access).stdout)

    def audited():
        return [event["action"] for event in audit_log(admin, f"target_id={node['id']}&outcome=ok")]

    earlier = audited()
    try:
        assert stack.cli("node", "drain", "-d", node["name"], env=access).returncode == 0
        path = f"{ADMIN}/nodes/{node['id']}"
        problems = eventually(lambda: admin.request("GET", path).json["drain"]["problems"])
        assert "there is no other node" in problems[0]["message"]
    finally:
        stack.cli("node", "undrain", node["name"], env=access)
    eventually(lambda: not stack.sql("SELECT 1 FROM operations WHERE completed_at IS NULL"))
    assert stack.api.get(sandbox)["state"] == "running"
    assert audited() == [*earlier, "node.drain", "node.undrain"]
