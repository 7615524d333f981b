"""Runs pods' specifications under runc, where no kubelet can run.

A container gets what its specification says of command, environment, user, capabilities, volumes,
propagation and host PIDs, and a pod an address of its own on a bridge with no route out. The image
is this machine's root with the build laid over it. There is no seccomp profile, restart or network
policy, and a Service is a line in /etc/hosts.
"""

import base64
import contextlib
import itertools
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import host, s3
from harness.kube import DEPLOY_DIR, Manifest, find, run
from harness.stack import BIN_DIR, BUILD_DIR, REPO_DIR, check_log
from harness.waiting import eventually

NETWORK = "198.18.7"
BRIDGE = "pods"
IMAGE_PATH = "/usr/lib/spaceport/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
ACCOUNTS = ("api", "scheduler", "broker", "store", "gateway", "vm-manager")
PROPAGATION = {None: "rprivate", "HostToContainer": "rslave", "Bidirectional": "rshared"}


def _held_capabilities() -> list[str]:
    """Root may lack some."""
    dump = subprocess.run(["setpriv", "--dump"], capture_output=True, text=True, check=True).stdout
    return re.findall(r"Capability bounding set: (\S+)", dump)[0].upper().split(",")


def _bind(source: Path, target: str, *options: str) -> dict[str, Any]:
    return {"source": str(source), "destination": target, "options": ["rbind", *options]}


class Pod:
    def __init__(self, cluster: "Cluster", workload: Manifest, machine: str, number: int) -> None:
        self.cluster, self.machine, self.workload = cluster, machine, workload
        self.spec = workload["spec"]["template"]["spec"]
        self.name = f"{workload['metadata']['name']}-{os.getpid()}-{number}"
        self.ip, self.link = f"{NETWORK}.{number}", f"pod{number}"
        self.dir = cluster.dir / "pods" / self.name
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        self.dir.mkdir(parents=True)

    def start(self) -> None:
        (self.dir / "net").touch()
        inside = f"ip link set lo up; ip link set eth0 up; ip address add {self.ip}/24 dev eth0"
        pair = f"ip link add eth0 type veth peer {self.link} netns {os.getpid()}"
        self.cluster.run("unshare", f"--net={self.dir}/net", "sh", "-ec", f"{pair}; {inside}")
        self.cluster.run("ip", "link", "set", self.link, "master", BRIDGE, "up")
        for container in [*self.spec.get("initContainers", []), *self.spec["containers"]]:
            process = self._start_container(container)
            if container in self.spec["containers"] or container.get("restartPolicy"):
                eventually(lambda each=container: self._is_ready(each), 180)
            else:
                assert process.wait(180) == 0, self.log(container["name"])
                del self.running[container["name"]]

    def stop(self) -> dict[str, int]:
        """As the kubelet does: the last to start is the first to stop. Returns their exit codes."""
        codes = {}
        while self.running:
            name, process = self.running.popitem()
            self.cluster.runc("kill", f"{self.name}-{name}", "TERM", check=False)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(120)
            self.cluster.runc("delete", "--force", f"{self.name}-{name}", check=False)
            codes[name] = process.wait()
        self.cluster.run("ip", "link", "delete", self.link, check=False)
        self.cluster.run("umount", self.dir / "net", check=False)
        return codes

    def log(self, name: str) -> str:
        return (self.dir / f"{name}.log").read_text(errors="replace")[-6000:]

    def _is_ready(self, container: Manifest) -> bool:
        name, probe = container["name"], container.get("readinessProbe", {})
        assert self.running[name].poll() is None, f"{name} has ended:\n{self.log(name)}"
        if "grpc" in probe:
            address = f"{self.ip}:{probe['grpc']['port']}"
            return not self.cluster.run("spaceport", "health", address, check=False).returncode
        command = probe.get("exec", {}).get("command", ["true"])
        return not self.cluster.runc(
            "exec", f"{self.name}-{name}", *command, check=False
        ).returncode

    def _environment(self, container: Manifest) -> dict[str, str]:
        fields = {"status.podIP": self.ip, "spec.nodeName": self.machine}
        # Nothing listens there: no pod can ask Kubernetes.
        env = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": "1"}
        for entry in container.get("env", []):
            source = entry.get("valueFrom", {})
            if "fieldRef" in source:
                value = fields[source["fieldRef"]["fieldPath"]]
            elif key := source.get("secretKeyRef"):
                value = self.cluster.data("Secret", key["name"])[key["key"]].decode()
            else:
                value = _expand(entry["value"], env)
            env[entry["name"]] = value
        # The machines share one kernel.
        return {**env, "PATH": IMAGE_PATH, "SPACE_CGROUP_NAME": self.cluster.cgroup(self.machine)}

    def _volume(self, name: str) -> Path:
        [volume] = [each for each in self.spec["volumes"] if each["name"] == name] or [{}]
        if "hostPath" in volume:
            return self.cluster.host_path(self.machine, volume["hostPath"]["path"])
        path = self.dir / "volumes" / name
        if path.exists():
            return path
        path.mkdir(parents=True)
        group = self.spec.get("securityContext", {}).get("fsGroup", 0)
        os.chown(path, 0, group)
        path.chmod(0o2777 if group else 0o777)
        source = volume.get("secret") or volume.get("configMap")
        if source:
            kind = "Secret" if "secret" in volume else "ConfigMap"
            data = self.cluster.data(kind, source.get("secretName") or source["name"])
            for item in source.get("items") or [{"key": key, "path": key} for key in data]:
                (path / item["path"]).write_bytes(data[item["key"]])
                (path / item["path"]).chmod(source.get("defaultMode", 0o644))
        return path

    def _start_container(self, container: Manifest) -> "subprocess.Popen[bytes]":
        name, env = container["name"], self._environment(container)
        context = {**self.spec.get("securityContext", {}), **container.get("securityContext", {})}
        privileged, uid = context.get("privileged", False), context.get("runAsUser", 0)
        added = context.get("capabilities", {}).get("add", [])
        held = [f"CAP_{each}" for each in (_held_capabilities() if privileged else added)]

        mounts = [
            {"destination": "/proc", "type": "proc", "source": "proc"},
            {"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["mode=755"]},
            {"destination": "/dev/shm", "type": "tmpfs", "source": "shm", "options": ["mode=1777"]},
            {"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": ["ro"]},
            *self.cluster.image_mounts,
        ]
        if not context.get("readOnlyRootFilesystem"):
            mounts.append({"destination": "/tmp", "type": "tmpfs", "source": "tmpfs"})
        for each in container.get("volumeMounts", []):
            options = [
                PROPAGATION[each.get("mountPropagation")],
                "ro" if each.get("readOnly") else "rw",
            ]
            mounts.append(_bind(self._volume(each["name"]), each["mountPath"], *options))
        devices = [
            {"path": path, "type": "c", "major": 10, "minor": minor}
            for path, minor in (
                ("/dev/net/tun", 200),
                ("/dev/kvm", 232),
                ("/dev/loop-control", 237),
            )
        ]
        private = ["mount", "ipc", "uts", *([] if self.spec.get("hostPID") else ["pid"])]
        config = {
            "ociVersion": "1.0.2",
            "root": {"path": str(self.cluster.image), "readonly": True},
            "mounts": mounts,
            "process": {
                "args": [_expand(word, env) for word in container["command"]],
                "env": [f"{key}={value}" for key, value in env.items()],
                "cwd": "/",
                "user": {"uid": uid, "gid": context.get("runAsGroup", 0)},
                "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), held),
                "noNewPrivileges": not privileged,
            },
            "linux": {
                "rootfsPropagation": "rshared" if privileged else "rslave",
                "devices": devices if privileged else [],
                "resources": {"devices": [{"allow": privileged, "access": "rwm"}]},
                "namespaces": [
                    {"type": "network", "path": f"{self.dir}/net"},
                    *({"type": kind} for kind in private),
                ],
            },
        }
        (self.dir / name).mkdir()
        (self.dir / name / "config.json").write_text(json.dumps(config))
        with (self.dir / f"{name}.log").open("wb") as log:
            self.running[name] = subprocess.Popen(
                ["runc", "--root", self.cluster.dir / "runc", "run", f"{self.name}-{name}"],
                cwd=self.dir / name,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self.running[name]


def _expand(text: str, env: dict[str, str]) -> str:
    return re.sub(r"\$\$|\$\((\w+)\)", lambda it: env.get(it[1], it[0]) if it[1] else "$", text)


class Cluster:
    def __init__(self, directory: Path, objects: list[Manifest]) -> None:
        self.dir, self.objects, self.image = directory, objects, directory / "image"
        self.pods: list[Pod] = []
        self.machines: set[str] = set()
        self._numbers = itertools.count(2)
        guest = ("vmlinux", "modules.cpio", "agent.cpio", "seed.ext4")
        parts = {
            "/usr/lib/spaceport/bin": BIN_DIR,
            "/usr/lib/spaceport/compose": REPO_DIR / "compose/scripts",
            "/usr/local/bin/spaceport-host": DEPLOY_DIR / "host/spaceport-host",
            "/usr/local/bin/weed": Path(str(s3.WEED)),
            "/etc/hosts": directory / "hosts",
            **{f"/usr/lib/spaceport/guest/{name}": BUILD_DIR / "guest" / name for name in guest},
        }
        self.image_mounts = [_bind(source.resolve(), path, "ro") for path, source in parts.items()]

    def run(self, *command: object, check: bool = True) -> "subprocess.CompletedProcess[str]":
        return run(self.dir, *command, check=check)

    def runc(self, *words: object, check: bool = True) -> "subprocess.CompletedProcess[str]":
        return self.run("runc", "--root", self.dir / "runc", *words, check=check)

    def data(self, kind: str, name: str) -> dict[str, bytes]:
        decode = base64.b64decode if kind == "Secret" else str.encode
        return {key: decode(text) for key, text in find(self.objects, kind, name)["data"].items()}

    def cgroup(self, machine: str) -> str:
        return f"{self.dir.name}-{machine}"

    def host_path(self, machine: str, path: str) -> Path:
        if path == "/sys/fs/cgroup":
            return Path(path)
        self.machines.add(machine)
        own = self.dir / "machines" / machine / path.lstrip("/")
        own.mkdir(parents=True, exist_ok=True)
        return own

    def start(self, kind: str, name: str, machine: str = "control") -> Pod:
        pod = Pod(self, find(self.objects, kind, name), machine, next(self._numbers))
        self.pods.append(pod)
        labels = pod.workload["spec"]["template"]["metadata"]["labels"].items()
        with (self.dir / "hosts").open("a") as hosts:
            for each in self.objects:
                if each["kind"] == "Service" and each["spec"]["selector"].items() <= labels:
                    service = each["metadata"]["name"]
                    hosts.write(f"{pod.ip} {service} {service}.spaceport.svc\n")
        pod.start()
        return pod

    def open(self) -> None:
        self.run("ip", "link", "add", BRIDGE, "up", "type", "bridge")
        self.run("ip", "address", "add", f"{NETWORK}.1/24", "dev", BRIDGE)
        (self.dir / "hosts").write_text("127.0.0.1 localhost\n")
        layer, machines = self.dir / "layer", self.dir / "machines"
        for path in (layer, machines, self.image):
            path.mkdir()
        self.run("mount", "--bind", "--make-private", machines, machines)
        self.run("mount", "--make-shared", machines)
        self.run("mount", "--make-private", "-t", "tmpfs", "layer", layer)
        for name in ("upper", "work"):
            (layer / name).mkdir()
        layers = f"lowerdir=/,upperdir={layer}/upper,workdir={layer}/work"
        self.run("mount", "--make-private", "-t", "overlay", "-o", layers, "image", self.image)

        # The accounts, as deploy/image/Dockerfile and the package make them.
        for name in ("passwd", "group"):
            (self.image / "etc" / name).write_text(
                "root:x:0:" + ("0::/:\n" if name == "passwd" else "\n")
            )
        for name in ("shadow", "gshadow", "resolv.conf"):
            (self.image / "etc" / name).unlink(missing_ok=True)
        (self.image / "etc/resolv.conf").write_text("nameserver 127.0.0.1\n")
        uids = {**dict(zip(ACCOUNTS, itertools.count(10001))), "backing": 10010}
        add = "".join(f"useradd -lMU -u {uid} spaceport-{name}\n" for name, uid in uids.items())
        add += "groupadd -g 10007 spaceport-broker-gateway\n"
        add += "".join(
            re.findall(
                r"^usermod (?:.*\\\n)*.*\n", (DEPLOY_DIR / "debian/postinst").read_text(), re.M
            )
        )
        self.run("chroot", self.image, "sh", "-ec", add)

    def close(self) -> None:
        for pod in reversed(self.pods):
            pod.stop()
        for machine in self.machines:
            self._power_off(machine)
        self.run("ip", "link", "delete", BRIDGE, check=False)
        for name in ("machines", "image", "layer"):
            self.run("umount", "--lazy", self.dir / name, check=False)

    def _power_off(self, machine: str) -> None:
        """The VMs outlive every pod."""
        tops = host.cgroups(self.cgroup(machine))

        def is_gone() -> bool:
            for path in (each for top in tops for each in top.glob("**/cgroup.procs")):
                for pid in path.read_text().split():
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(int(pid), 9)
            for top in tops:
                self.run("find", top, "-depth", "-type", "d", "-delete", check=False)
            return not host.cgroups(self.cgroup(machine))

        eventually(is_gone)


@contextlib.contextmanager
def cluster(directory: Path, objects: list[Manifest]) -> Iterator[Cluster]:
    """Takes the directory, and removes it."""
    made = Cluster(directory, objects)
    try:
        made.open()
        yield made
    except BaseException:
        for path in sorted(directory.glob("pods/*/*.log")):
            print(f"--- {path}\n{path.read_text(errors='replace')[-2500:]}")
        raise
    finally:
        made.close()
        logs = {path: path.read_text(errors="replace") for path in directory.glob("pods/*/*.log")}
        assert not host.mounts(directory)
        shutil.rmtree(directory)
    for path, text in logs.items():
        check_log(path, text)
