#!/usr/bin/env python3
"""Clones a private git repository into a sandbox that never holds the token.

eval "$(sudo build/bin/spaceport env)"
python3 examples/private_clone.py https://git.example.test/acme/tools.git < token-file

The broker keeps the token. The gateway adds it to git's requests for that one repository, after
they have left the sandbox.
"""

import getpass
import sys
import urllib.parse
import uuid

from first_sandbox import call, delete, run, run_example, wait

# Servers that take a token as the password mostly accept any user. The URL may name another.
DEFAULT_USER = "x-access-token"
CLONE = """
export GIT_TERMINAL_PROMPT=0
git clone -q "$0" repository || exit
git -C repository log -1 --format='cloned: %s'
echo "the remote: $(git -C repository remote get-url origin)"
"""


def make_policy(host: str, port: int, path: str, user: str, secret_id: str) -> object:
    header = {
        "header_name": "authorization",
        "credential_reference_id": secret_id,
        "format": "basic",
        "username": user,
    }
    rule = {
        "rule_id": "repository",
        "destination": {"exact_host": host, "port": port, "path_prefix": path},
        "credential_header_bindings": [header],
        "supported_http_methods": ["GET", "POST"],
    }
    return {
        "egress": {"default_action": "deny", "allow": [{"domain": host, "ports": [port]}]},
        "network_credential_rules": [rule],
    }


def main() -> int:
    url = urllib.parse.urlsplit(sys.argv[1] if len(sys.argv) == 2 else "")
    if url.scheme != "https" or not url.hostname or url.password or not url.path.strip("/"):
        sys.exit(f"usage: {sys.argv[0]} https://[USER@]HOST/REPOSITORY < TOKEN-FILE")
    host, port, path = url.hostname, url.port or 443, url.path.rstrip("/")
    token = getpass.getpass("Token: ") if sys.stdin.isatty() else sys.stdin.read()

    # Whatever a policy says, the token can go to no other host.
    secret = {
        "name": f"clone-{uuid.uuid4().hex[:8]}",
        "value": token.removeprefix("\ufeff").strip(),
        "allowed_hosts": [host],
    }
    secret_id = call("POST", "/v1/credentials", secret)["credential_reference_id"]
    try:
        policy = make_policy(host, port, path, url.username or DEFAULT_USER, secret_id)
        created = call("POST", "/v1/sandboxes", {"template": "seed", "network_policy": policy})
        try:
            wait(created)
            remote = f"https://{url.netloc.rpartition('@')[2]}{path}"
            return run(created["sandbox_id"], ["sh", "-c", CLONE, remote])
        finally:
            delete(created["sandbox_id"])
    finally:
        call("DELETE", f"/v1/credentials/{secret_id}")


if __name__ == "__main__":
    run_example(main)
