"""TLS on the public listeners, and to real PostgreSQL and Redis servers."""

import contextlib
import http.client
import os
import re
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest

from api_support import MISSING
from harness import Api, eventually, free_port
from harness.origins import Authority
from mtls_support import Service, local_address, open_directory, spaceport

# As docs/mtls.md gives it.
REDIS_RULES = "~spaceport:* &spaceport:* +ping +publish +subscribe +xadd +xgroup +xreadgroup"


@pytest.fixture
def directory():
    with open_directory() as made:
        yield made


def new_authority(path):
    path.mkdir()
    return Authority(path)


def install(files, directory):
    """A certificate and its key, for any user to read."""
    for source, name in zip(files, ("tls.crt", "tls.key"), strict=True):
        shutil.copyfile(source, directory / "new")
        os.replace(directory / "new", directory / name)


def test_both_planes_serve_tls_and_take_a_new_certificate(stack, sandbox, directory):
    first, second = (new_authority(directory / name) for name in ("first", "second"))
    install(first.issue("IP:127.0.0.1"), directory)
    management, data = local_address(), local_address()
    settings = {
        "SPACE_API_ADDRESS": local_address(),
        "SPACE_DATA_PLANE_ADDRESS": local_address(),
        "SPACE_API_TLS_ADDRESS": management,
        "SPACE_DATA_PLANE_TLS_ADDRESS": data,
        "SPACE_API_TLS_CERT_FILE": directory / "tls.crt",
        "SPACE_API_TLS_KEY_FILE": directory / "tls.key",
    }
    env = {
        "SPACE_API_URL": f"https://{management}",
        "SPACE_DATA_PLANE_URL": f"https://{data}",
        "SPACE_API_TOKEN": stack.token,
    }

    def cli(authority, *args, **options):
        return spaceport(*args, env=env | {"SPACE_CA_FILE": authority.file}, **options)

    with Service("api", stack.settings_of("api"), **settings) as api:
        assert api.ready().metric('space_tls_expiry_time_seconds{certificate="public"}') > 0
        assert cli(first, "exec", "-i", sandbox, "cat", input="in TLS").stdout == "in TLS"
        assert "SPACE_CA_FILE" in cli(second, "ls", check=False).stderr

        context = ssl.create_default_context(cafile=first.file)
        with contextlib.closing(http.client.HTTPSConnection(management, context=context)) as kept:
            kept.connect()
            install(second.issue("IP:127.0.0.1"), directory)
            eventually(lambda: "the listeners have a new certificate" in api.log())
            kept.request("GET", "/v1/sandboxes", headers={"authorization": f"Bearer {stack.token}"})
            assert kept.getresponse().status == 200
        assert cli(second, "exec", sandbox, "echo", "again").stdout == "again\n"


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen([*map(str, command)], **options) as process:
        try:
            yield
        finally:
            process.terminate()


@contextlib.contextmanager
def postgres(directory):
    """Takes only TLS. Gives its port."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    as_postgres = {"user": "postgres", "group": "postgres", "extra_groups": [], "cwd": "/"}
    data, port = directory / "data", free_port()
    data.mkdir(0o700)
    shutil.chown(data, "postgres")
    subprocess.run([programs / "initdb", "-N", "-A", "trust", data], check=True, **as_postgres)
    (data / "pg_hba.conf").write_text("hostssl all all 127.0.0.1/32 trust\n")
    for source, name in (("tls.crt", "server.crt"), ("tls.key", "server.key")):
        shutil.copyfile(directory / source, data / name)
        shutil.chown(data / name, "postgres")
        (data / name).chmod(0o600)
    options = ("-D", data, "-p", port, "-k", "", "-h", "127.0.0.1", "-F", "-l")
    with running(programs / "postgres", *options, **as_postgres):
        yield port


@contextlib.contextmanager
def redis(directory):
    """Takes only TLS, and one ACL user. Gives its port, and a way to ask it over a socket."""
    port, socket = free_port(), directory / "redis.sock"
    (directory / "redis.conf").write_text(
        f'port 0\nbind 127.0.0.1\ntls-port {port}\ntls-auth-clients no\nsave ""\n'
        f"tls-cert-file {directory}/tls.crt\ntls-key-file {directory}/tls.key\n"
        f"logfile redis.log\nunixsocket {socket}\n"
        "user default off\nuser admin on >admin ~* &* +@all\n"
        f"user spaceport on >right {REDIS_RULES}\n"
    )

    def ask(*words):
        command = ["redis-cli", "-s", socket, "--user", "admin", "--pass", "admin", *words]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()

    with running("redis-server", directory / "redis.conf", cwd=directory):
        eventually(lambda: ask("PING") == "PONG")
        yield port, ask


@pytest.mark.slow
def test_postgresql_and_redis_are_reached_in_verified_tls(directory):
    right, wrong = (new_authority(directory / name) for name in ("right", "wrong"))
    install(right.issue("localhost"), directory)
    with postgres(directory) as database_port, redis(directory) as (redis_port, ask):

        def database(host="localhost", authority=right):
            return (
                f"host={host} port={database_port} user=postgres dbname=postgres"
                f" sslmode=verify-full sslrootcert={authority.file}"
            )

        def service(name, **settings):
            env = {
                "HOME": "/root",
                "SPACE_USER": "65534:65534",
                "SPACE_DATABASE_URL": database(),
                "SPACE_REDIS_ADDRESS": f"localhost:{redis_port}",
                "SPACE_REDIS_TLS": "1",
                "SPACE_REDIS_CA_FILE": str(right.file),
                "SPACE_REDIS_USER": "spaceport",
                "SPACE_REDIS_PASSWORD": "right",
                "SPACE_API_ADDRESS": local_address(),
                "SPACE_DATA_PLANE_ADDRESS": local_address(),
                "SPACE_ADMIN_PASSWORD_FILE": str(directory / "password"),
                "SPACE_VM_MANAGER_ADDRESS": f"unix:{directory}/absent.sock",
                "SPACE_STORE_ADDRESS": f"unix:{directory}/absent.sock",
                "SPACE_BROKER_ADDRESS": f"unix:{directory}/absent.sock",
            }
            return Service(name, env, **settings)

        for settings, words in (
            ({"SPACE_DATABASE_URL": database(authority=wrong)}, "certificate verify failed"),
            ({"SPACE_DATABASE_URL": database(host="127.0.0.1")}, "does not match host name"),
            ({"SPACE_REDIS_CA_FILE": wrong.file}, "certificate is not trusted"),
            ({"SPACE_REDIS_CA_FILE": ""}, "certificate is not trusted"),
            ({"SPACE_REDIS_ADDRESS": f"127.0.0.1:{redis_port}"}, "IP address mismatch"),
            ({"SPACE_REDIS_PASSWORD": "mistaken"}, "WRONGPASS"),
        ):
            with service("scheduler", **settings) as scheduler:
                eventually(lambda s=scheduler, w=words: w in s.log(), 60)
                assert "user=spaceport" not in ask("CLIENT", "LIST")
                assert "mistaken" not in scheduler.log()

        ask("ACL", "LOG", "RESET")
        with service("api") as api, service("scheduler") as scheduler:
            url = f"http://{api.ready().env['SPACE_API_ADDRESS']}"
            password = (directory / "password").read_text().strip()
            login = {"email": "root@local", "password": password}
            client = Api(url, url, "")
            client.token = client.request("POST", "/auth/v1/sessions", login, token=None).expect(
                200
            )["token"]
            scheduler.ready()
            eventually(lambda: "cmd=xreadgroup" in ask("CLIENT", "LIST"))
            client.request("POST", "/v1/sandboxes", MISSING).expect(202)
            # The api's message has gone through Redis to the scheduler.
            groups = ("XINFO", "GROUPS", "spaceport:operations")
            eventually(lambda: re.search(r"last-delivered-id\n[1-9]", ask(*groups)))
            assert ask("PUBSUB", "CHANNELS") == "spaceport:changes"
            assert ask("ACL", "LOG") == ""
            assert "Redis" not in api.log() + scheduler.log()
