"""Everyday Dockerfiles give the same files and settings here as under Buildah."""

import gzip
import json
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from api_support import tenant_with_cleanup
from builds_support import build, write_files
from images_support import directory, file, run, symlink, tar

pytestmark = pytest.mark.slow

APPLETS = "sh cat echo id ls mkdir ln chmod chown touch find sort stat readlink sha256sum pwd rm"
BASE = """FROM scratch
ADD root.tar /
ENV PATH=/bin FROM_BASE=b
CMD ["sh"]
"""
# What the cases touch; elsewhere each builder leaves mount points and files of its own.
LISTING = r"""find /app /usr/lib /lib /home /tmp | sort | while IFS= read -r path; do
    echo "$path $(stat -c '%a %u:%g %F' "$path") $(readlink "$path")"
    if [ -f "$path" ]; then echo "  $(stat -c %h "$path") $(sha256sum <"$path")"; fi
done"""


@dataclass
class Case:
    dockerfile: str
    files: dict = field(default_factory=dict)
    options: tuple = ()
    # The same in other words, where Debian's Buildah cannot be given it.
    for_buildah: str | None = None
    encoding: str | None = None


TREE = {
    "a.txt": "a",
    "b c.txt": "b",
    "run.sh": ("#!/bin/sh\n", 0o755),
    ".hidden": "h",
    "src/café.c": "c",
    "src/deep/d.c": ("d", 0o600),
    "src/link": ("->", "deep/d.c"),
}
WINDOWS = """# A comment
FROM tiny
ENV A=1 \\
    B="2 3"
WORKDIR /app
COPY . .
RUN echo "$A" \\
    "$B" >made
"""

CASES = {
    "variables": Case(
        """ARG IMAGE=tiny
ARG GLOBAL=g
FROM ${IMAGE}
ARG GLOBAL
ARG GIVEN=default
ARG UNSET
ENV A=1 B="two words" C=a\\ b D='$A'
env OLD the rest of $FROM_BASE
ENV A=2 E=$A F=${UNSET:-fallback} G=${GIVEN:+yes} PATH=/app/bin:$PATH
WORKDIR /app
WORKDIR sub/../$GLOBAL
RUN echo "$GLOBAL $GIVEN ${UNSET-none} $A $B $C $D $E $HOME $(pwd)" \\
    # a comment amid the command
    >made
LABEL version="1 0" other=$A
EXPOSE 80 53/udp
STOPSIGNAL SIGINT
ENTRYPOINT ["run", "it"]
""",
        options=("--build-arg", "GIVEN=from the caller"),
    ),
    "copies": Case(
        """FROM tiny
WORKDIR /app
COPY src .
COPY *.txt run.sh many/
COPY ["b c.txt", "renamed"]
COPY --chown=app:staff src/deep owned/
COPY --chown=77 --chmod=640 a.txt /home/
COPY overlay /
""",
        {**TREE, "overlay/usr/lib/x": "x"},
    ),
    "dockerignore": Case(
        "FROM tiny\nCOPY . /app/\n",
        {
            **TREE,
            "node_modules/m/i.js": "i",
            "src/node_modules/j.js": "j",
            "README.md": "r",
            "NOTES.md": "n",
            "src/deep/e.log": "e",
            ".dockerignore": "/node_modules/\n*.md\n!README.md\n**/*.log\nDockerfile\n.h?dden\n",
        },
    ),
    "users": Case(
        """FROM tiny
USER app
RUN echo "$(id -u) $(id -G) $HOME" >/tmp/name
USER 1234:50
RUN ["sh", "-c", "echo $(id -u) $(id -g) >/tmp/number"]
CMD echo hello
SHELL ["/bin/sh", "-ec"]
"""
    ),
    "stages": Case(
        """FROM tiny AS maker
ENV KEPT=1
RUN mkdir -p /app/out && echo x >/app/out/x && ln /app/out/x /app/out/y && ln -s x /app/out/z
FROM tiny AS unused
RUN false
FROM maker AS wanted
COPY --from=maker /app/out /home/all
COPY --from=0 --chown=app /app/out/x* /tmp/
FROM wanted
RUN false
""",
        options=("--target", "wanted"),
    ),
    "mounts": Case(
        """FROM tiny
RUN --mount=type=tmpfs,target=/usr/lib --mount=type=cache,target=/app/new \\
    echo a >/usr/lib/a && echo b >/app/new/b && cat /lib/a /app/new/b >/tmp/kept
""",
        # It would keep its cache outside the test's directory.
        for_buildah="FROM tiny\nRUN echo a >/tmp/kept && echo b >>/tmp/kept\n",
    ),
    "archives": Case(
        "FROM tiny\nADD packed.tgz plain.gz /app/\nCOPY packed.tgz /home/\n",
        {
            "packed.tgz": gzip.compress(
                tar(directory("d", mode=0o750), file("d/f", b"f"), symlink("d/l", "f")), mtime=0
            ),
            "plain.gz": gzip.compress(b"not a tar", mtime=0),
        },
    ),
    "heredocs": Case(
        """FROM tiny
ARG V=v
COPY <<ONE <<-"TWO" /app/
"$V"
ONE
\t$V
\tTWO
RUN <<EOF
#!/bin/sh
cat <<INNER >/app/three
$V
INNER
EOF
""",
        {"ONE": '"v"\n', "TWO": "$V\n"},
        for_buildah="FROM tiny\nCOPY ONE TWO /app/\nRUN echo v >/app/three\n",
    ),
    **{
        f"windows-{encoding}": Case(
            WINDOWS,
            {**TREE, ".dockerignore": "src\nDockerfile\n.dockerignore\n"},
            encoding=encoding,
        )
        for encoding in ("utf-8-sig", "utf-16")
    },
}


class Buildah:
    """With a store of its own, and no registry."""

    def __init__(self, path):
        self.options = ("--root", path / "root", "--runroot", path / "run", "--storage-driver=vfs")

    def __call__(self, *args):
        env = {"PATH": os.environ["PATH"], "HOME": "/nonexistent", "BUILDAH_ISOLATION": "chroot"}
        return run("unshare", "--mount", "buildah", *self.options, *args, env=env).decode().strip()

    def build(self, name, context, *options):
        self("build", "--pull-never", "--format=docker", "-t", name, *options, context)

    def describe(self, name):
        root = self("mount", self("from", "--pull-never", name))
        config = json.loads(self("inspect", "--type=image", name))["Docker"]["config"]
        labels = {k: v for k, v in config["Labels"].items() if not k.startswith("io.buildah")}
        settings = {
            "env": dict(pair.split("=", 1) for pair in config["Env"]),
            "workdir": config["WorkingDir"],
            "user": config["User"] or "root",
            "cmd": config["Cmd"],
            "entrypoint": config["Entrypoint"],
            "labels": labels,
            "exposed_ports": config.get("ExposedPorts"),
            "stop_signal": config.get("StopSignal"),
            "shell": config.get("Shell"),
        }
        files = run("chroot", root, "/bin/sh", "-c", LISTING).decode().splitlines()
        return files, {key: value for key, value in settings.items() if value}


@pytest.fixture(scope="module")
def builders(stack, tmp_path_factory):
    """Each has the image `tiny`."""
    if not (shutil.which("buildah") and Path("/bin/busybox").exists()):
        pytest.skip("this needs the packages buildah and busybox-static")
    root = tar(
        *map(directory, ("bin", "etc", "home", "usr", "usr/lib")),
        directory("tmp", mode=0o1777),
        symlink("lib", "usr/lib"),
        file("bin/busybox", Path("/bin/busybox").read_bytes(), mode=0o755),
        *(symlink(f"bin/{applet}", "busybox") for applet in APPLETS.split()),
        file("etc/passwd", b"root:x:0:0::/root:/bin/sh\napp:x:1000:1001::/home/app:/bin/sh\n"),
        file("etc/group", b"root:x:0:\napp:x:1001:\nstaff:x:50:app\n"),
    )
    context = write_files(tmp_path_factory.mktemp("base"), {"Dockerfile": BASE, "root.tar": root})
    store = tmp_path_factory.mktemp("buildah")
    buildah = Buildah(store)
    buildah.build("tiny", context)
    with tenant_with_cleanup(stack) as tenant:
        build(stack, tenant, "tiny", context)
        yield tenant, buildah
    shutil.rmtree(store)


@pytest.mark.parametrize("name", CASES)
def test_a_dockerfile_gives_what_it_does_under_buildah(stack, builders, tmp_path, name):
    tenant, buildah = builders
    case = CASES[name]
    write_files(tmp_path, {**case.files, "Dockerfile": case.for_buildah or case.dockerfile})
    buildah.build(name, tmp_path, *case.options)
    their_files, their_settings = buildah.describe(name)

    write_files(tmp_path, {"Dockerfile": case.dockerfile})
    for path in (tmp_path / "Dockerfile", tmp_path / ".dockerignore") if case.encoding else ():
        path.write_text(path.read_text(), encoding=case.encoding, newline="\r\n")
    digest = build(stack, tenant, name, tmp_path, *case.options).get()["content_hash"]
    box = tenant.api.create(template=name)
    files = tenant.api.run(box, LISTING, user="root").stdout.decode().splitlines()
    tenant.api.delete(box)
    [[config]] = stack.sql(
        f"SELECT config - 'version' FROM release_contents WHERE digest = '{digest}'"
    )
    assert len(their_files) > 5
    assert (files, json.loads(config)) == (their_files, their_settings)
