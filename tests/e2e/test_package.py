"""The Debian package, in a clean root that has no checkout, under a real systemd."""

import json
import os
import re
import shutil

import pytest

from harness import BIN_DIR, BUILD_DIR, REPO_DIR, SERVICES, eventually
from harness.machine import Machine, run
from install_support import Witness, needs_qemu, needs_root_archive, package, scratch_dir, vmm_pids

# The most that `systemd-analyze security` may give each, out of 10.
EXPOSURES = {
    "spaceport-api": 2.0,
    "spaceport-scheduler": 2.0,
    "spaceport-broker": 2.0,
    "spaceport-drain": 2.0,
    "spaceport-store": 3.0,
    "spaceport-host": 5.0,
    "spaceport-gateway": 5.5,
    "spaceport-vm-manager": 6.5,
    "spaceport": 7.0,
}


def in_a_clean_root(test):
    return pytest.mark.slow(needs_qemu(needs_root_archive(test)))


class Host:
    def __init__(self, directory):
        self.root, self.log = directory / "root", directory / "log"
        self.machine = None

    def boot(self):
        self.machine = Machine(self.root, self.log, "/lib/systemd/systemd")
        self.run, self.sh = self.machine.run, self.machine.sh
        state = ["systemctl", "is-system-running"]
        eventually(lambda: self.run(*state, check=False).strip() in ("running", "degraded"), 400)

    def power_off(self):
        self.run(
            "systemctl", "start", "--no-block", "--job-mode=replace-irreversibly", "exit.target"
        )
        self.machine.wait()
        self.machine.close()

    def spaceport(self, *args):
        return self.run("sh", "-c", '. /root/access; exec spaceport "$@"', "sh", *args)

    def main_pid(self, unit):
        return self.run("systemctl", "show", "--value", "--property=MainPID", unit)


@pytest.fixture
def host():
    """It has the package, and has started nothing."""
    with scratch_dir() as directory:
        made = Host(directory)
        made.root.mkdir()
        run("tar", "-xf", BUILD_DIR / "install/root.tar", "--numeric-owner", "-C", made.root)
        shutil.copy(package(), made.root / "root/spaceport.deb")
        (made.root / "root/access").touch()
        (made.root / "var/log/journal").mkdir(exist_ok=True)
        with (made.root / "etc/systemd/system.conf").open("a") as settings:
            # LeakSanitizer needs ptrace, which the units take away.
            settings.write("DefaultEnvironment=ASAN_OPTIONS=detect_leaks=0\n")
        try:
            made.boot()
            assert not (made.root / "spaceport").exists()
            made.run("dpkg", "--force-unsafe-io", "--install", "/root/spaceport.deb")
            yield made
        finally:
            if made.machine:
                made.machine.close()
            for log in made.root.glob("var/lib/spaceport/logs/*.log"):
                print(*log.read_text(errors="replace").splitlines()[-15:], sep="\n")
            journal = ["journalctl", f"--root={made.root}", "--lines=80", "--output=cat"]
            if shutil.which("journalctl"):
                print(run(*journal, check=False))


@in_a_clean_root
def test_one_machine(host):
    assert host.sh("systemctl list-units --no-legend --state=active 'spaceport*'") == ""
    assert (host.root / "usr/share/spaceport/protos/store.proto").exists()
    assert "SHA-256" in host.run("/usr/lib/spaceport/tools/install-firecracker", "--help")

    host.run("systemctl", "enable", "--now", "spaceport")
    assert host.spaceport("run", "--", "python3", "-c", "print(6*7)") == "42\n"
    assert "templates are base, browser" in host.sh("! spaceport template install none 2>&1")
    witness = Witness(host.spaceport)

    def services():
        return {each["pid"] for each in json.loads(host.spaceport("status", "--json"))["services"]}

    # An upgrade reloads the unit.
    old_services, old_vmms = services(), vmm_pids(host.machine)
    host.run("dpkg", "--force-unsafe-io", "--install", "/root/spaceport.deb")
    assert not old_services & services()
    assert old_vmms & vmm_pids(host.machine)
    witness.check()

    host.run("systemctl", "restart", "spaceport")
    witness.check()

    host.power_off()
    host.boot()
    assert witness.state() == "running"
    witness.check()

    host.run("dpkg", "--purge", "spaceport")
    assert not vmm_pids(host.machine)
    assert "spaceport" not in host.sh("cut -d' ' -f2 /proc/mounts")
    assert not (host.root / "usr/lib/spaceport").exists()
    assert (host.root / "var/lib/spaceport/stack.json").exists()


CLUSTER = """
pg_createcluster "$(ls /usr/lib/postgresql)" main -- --no-sync
systemctl enable --now postgresql redis-server
password=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
runuser -u postgres -- psql -c "CREATE ROLE spaceport LOGIN PASSWORD '$password'" \
    -c 'CREATE DATABASE spaceport OWNER spaceport'
tee -a /etc/spaceport/control.env >>/etc/spaceport/node.env <<END
SPACE_SCHEDULER_ADDRESS=127.0.0.1:7001
SPACE_BROKER_ADDRESS=127.0.0.1:7002
END
url="host=127.0.0.1 user=spaceport password=$password"
echo "SPACE_DATABASE_URL=$url" >>/etc/spaceport/control.env
cat >>/etc/spaceport/node.env <<END
SPACE_VM_MANAGER_ADDRESS=127.0.0.1:7003
SPACE_STORE_ADDRESS=127.0.0.1:7004
SPACE_ALLOW_EMULATION=1
SPACE_RUNTIME=qemu
SPACE_POOL_SIZE=20G
END
echo SPACE_WARM_POOL_SIZE=0 >/etc/spaceport/scheduler.env

spaceport cluster init --ca /var/lib/spaceport/cluster-ca --out /var/lib/spaceport/tls
systemctl enable --now spaceport-control.target
spaceport node token --ca /var/lib/spaceport/cluster-ca |
    spaceport node join --broker 127.0.0.1:7002 --token-file - --name node-1 \
        --out /var/lib/spaceport/tls --wait 5m
systemctl enable --now spaceport-node.target
"""


def check_units(host):
    units = host.sh(
        "cd /usr/lib/systemd/system; ls -d spaceport*.service spaceport*.target"
    ).split()
    assert host.sh(f"systemd-analyze verify --man=no {' '.join(units)} 2>&1") == ""
    for unit, most in EXPOSURES.items():
        report = host.run("systemd-analyze", "security", "--offline=true", f"{unit}.service")
        exposure = float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1])
        assert exposure <= most, report


@in_a_clean_root
def test_a_control_plane_and_a_node(host):
    check_units(host)
    host.sh(CLUSTER)
    login = "spaceport login http://127.0.0.1:8080 </var/lib/spaceport/api/admin-password"
    eventually(lambda: host.sh(f"{login} >/root/access && echo in || true"), 120)

    def node_is_ready():
        return '"ready"' in host.sh(". /root/access; spaceport node ls --json || true")

    eventually(node_is_ready, 400)
    witness = Witness(host.spaceport)

    vmms = vmm_pids(host.machine)
    for service in SERVICES:
        before = host.main_pid(f"spaceport-{service}")
        host.run("systemctl", "restart", f"spaceport-{service}")
        assert host.main_pid(f"spaceport-{service}") != before
    witness.check()
    assert vmms & vmm_pids(host.machine)

    # There is no other node to move it to.
    host.power_off()
    host.boot()
    eventually(node_is_ready, 400)
    assert witness.state() == "suspended"
    host.spaceport("wake", witness.name)
    witness.check()

    host.run("systemctl", "stop", "spaceport-node.target", "spaceport-host")
    assert not vmm_pids(host.machine)
    assert "spaceport" not in host.sh("cut -d' ' -f2 /proc/mounts")


@pytest.mark.slow
def test_a_build_from_a_clone_elsewhere_runs_a_sandbox(new_stack):
    """Of what has been committed."""
    if not (REPO_DIR / ".git").exists():
        pytest.skip("this copy of the sources is no git repository")
    stack = new_stack(start=False)
    with scratch_dir() as directory:
        directory.chmod(0o755)
        clone = directory / "a clone"
        run("git", "-c", "safe.directory=*", "clone", "--quiet", REPO_DIR, clone)
        run("cmake", "-S", clone, "-B", clone / "build", "-G", "Ninja", "-DSPACE_TESTS=OFF")
        run("cmake", "--build", clone / "build", "--parallel", os.cpu_count(), timeout=3600)
        # Making these takes the network.
        for image in ("vmlinux", "modules.cpio", "seed.ext4"):
            (clone / "build/guest" / image).symlink_to((BUILD_DIR / "guest" / image).resolve())
        spaceport = clone / "build/bin/spaceport"
        try:
            run(spaceport, "up", "--detach", *stack.args, env=stack.env)
            stack.refresh()
            assert os.readlink(f"/proc/{stack.pid('api')}/exe").startswith(str(clone))
            assert run(spaceport, "run", "--", "echo", "hello", env=stack.env) == "hello\n"
        finally:
            run(spaceport, "down", "--discard", env=stack.env)


@pytest.fixture(scope="module")
def share(tmp_path_factory):
    directory = tmp_path_factory.mktemp("share")
    run(REPO_DIR / "deploy/debian/make-manual", BIN_DIR / "spaceport", directory)
    return directory


def test_the_manual_page_has_every_verb(share):
    page = run("zcat", share / "man/man1/spaceport.1.gz").replace("\\&", "").replace("\\-", "-")
    overview = run(BIN_DIR / "spaceport", "help").partition("\nSettings:")[0]
    verbs = [line[2:21].strip() for line in overview.splitlines() if line.startswith("  ")]
    assert len(re.findall(r"^\.SS ", page, re.MULTILINE)) == len(verbs)
    assert ".SS snapshot create\n\\fBspaceport snapshot create [OPTION...] SANDBOX" in page
    assert "\\fB-m, --memory\\fR \\fISIZE\\fR\nthe memory" in page
    assert "\\fB--pool-size\\fR \\fISIZE\\fR\nRoom for" in page
    assert ".TP\nSPACE_API_URL" in page


COMPLETIONS = {
    "susp": ["suspend"],
    "snapshot s": ["schedule"],
    "snapshot create --dur": ["--durable"],
    "up --pool": ["--pool-size"],
    "preview work --publ": ["--public"],
    "exec work -- ls --us": [],
}


def test_bash_completes_verbs_and_options(share):
    script = (
        '. "$0"; COMP_WORDS=(spaceport "$@"); COMP_CWORD=$#; _spaceport; echo "${COMPREPLY[@]}"'
    )
    for line, wanted in COMPLETIONS.items():
        completions = share / "bash-completion/completions/spaceport"
        assert run("bash", "-c", script, completions, *line.split()).split() == wanted, line


# Types each line and a tab into a real zsh, whose `spaceport` then notes the words that it got.
ZSH = r"""
zmodload zsh/zpty
zpty shell zsh -f
zpty -w shell "fpath=($1 \$fpath); autoload compinit; compinit -u -D; cd $2"
zpty -w shell 'spaceport() { print -r -- "$*" >>.typed }'
for line in "${@:3}"; zpty -w shell "spaceport $line"$'\t'
zpty -w shell exit
zpty -r shell >/dev/null
cat $2/.typed
"""


@pytest.mark.skipif(not shutil.which("zsh"), reason="zsh is not installed")
def test_zsh_completes_verbs_and_options(share, tmp_path):
    lines = list(COMPLETIONS)
    typed = run("zsh", "-fc", ZSH, "zsh", share / "zsh/vendor-completions", tmp_path, *lines)
    for line, got in zip(lines, typed.splitlines(), strict=True):
        assert got.split()[-1].rstrip("=") == (COMPLETIONS[line] or line.split())[-1], line
