"""The gateway's baseline: Squid, intercepting transparently and bumping TLS.

Like the gateway it has one process, verifies the origin, checks each request's name and caches no
content. Unlike it, it keeps no log.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import host, origin

LINK, ADDRESS, CLIENT_ADDRESS, TABLE = "to-client", "192.0.2.1", "192.0.2.2", 100

CONFIG = """
https_port 0.0.0.0:443 tproxy ssl-bump tls-cert={dir}/ca.pem tls-key={dir}/ca.key
http_port 127.0.0.1:3128
spoof_client_ip deny all
sslcrtd_program /usr/lib/squid/security_file_certgen
tls_outgoing_options cafile={dir}/origin.pem
acl first_step at_step SslBump1
ssl_bump peek first_step
ssl_bump bump all
acl allowed dstdomain -n {name}
http_access allow CONNECT
http_access allow allowed
http_access deny all
dns_nameservers {resolver}
cache deny all
cache_mem 0
read_ahead_gap 256 KB
access_log none
cache_log /dev/null
pid_filename none
netdb_filename none
pinger_enable off
visible_hostname squid.example.test
shutdown_lifetime 0 seconds
"""


def version() -> str:
    description = host.run("squid", "-v")
    if "--with-openssl" not in description:
        raise host.BenchError("this squid cannot bump TLS: apt install squid-openssl")
    return description.partition("Version ")[2].split()[0]


@contextlib.contextmanager
def running(origin_certificate: Path, log: Path) -> Iterator[tuple[host.Network, int]]:
    """Gives the clients' namespace, and Squid's pid."""
    with contextlib.ExitStack() as cleanup:
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="squid-")))
        origin.make_certificate(directory / "ca", "squid.example.test")
        shutil.copy(origin_certificate, directory / "origin.pem")
        config = directory / "squid.conf"
        config.write_text(CONFIG.format(dir=directory, name=origin.NAME, resolver=origin.ADDRESS))
        for path in (directory, *directory.iterdir()):
            shutil.chown(path, "proxy")

        clients = cleanup.enter_context(origin.linked(LINK, ADDRESS, CLIENT_ADDRESS))
        # As in a slot, all that the clients send is for this host.
        host.run("ip", "route", "add", "local", "default", "dev", LINK, "table", TABLE)
        host.run("ip", "rule", "add", "iif", LINK, "table", TABLE)
        argv = ("squid", "-N", "-d1", "-n", f"bench{os.getpid()}", "-f", config)
        yield clients, cleanup.enter_context(origin.listening(log, *argv))
