"""Real Docker and Podman in a privileged lab container, each with an image that borrows the container's files."""

from __future__ import annotations

import json

from . import tools
from .machines.container import Container

IMAGE = "localhost/bare"
BORROWED = ("/usr", "/lab", "/etc/lab-side")

# Containers have no network here, and their roots cannot carry overlays.
DOCKER = {
    "bridge": "none",
    "exec-opts": ["native.cgroupdriver=cgroupfs"],
    "ip-forward": False,
    "iptables": False,
    "storage-driver": "vfs",
}
DOCKER_UNIT = "[Service]\nType=notify\nDelegate=yes\nKillMode=process\nExecStart=/usr/sbin/dockerd\n"
PODMAN = {
    "containers.conf": (
        '[containers]\ndefault_ulimits=["nofile=1024:1024","nproc=1024:1024"]\npids_limit=0\n'
        '[engine]\nruntime="runc"\ncgroup_manager="cgroupfs"\nevents_logger="file"\n'
    ),
    "storage.conf": '[storage]\ndriver="vfs"\nrunroot="/run/containers"\ngraphroot="/var/lib/containers"\n',
    "policy.json": '{"default": [{"type": "insecureAcceptAnything"}]}',
}


def start_docker(container: Container) -> str:
    """Start dockerd. Returns the end of a `docker run` line, up to the command."""
    tools.require_extras()
    container.write("/etc/docker/daemon.json", json.dumps(DOCKER))
    container.write("/etc/systemd/system/docker.service", DOCKER_UNIT)
    container.run("systemctl daemon-reload && systemctl start docker || { journalctl -u docker; exit 1; }")
    return _import_image(container, "docker")


def set_up_podman(container: Container) -> str:
    """Configure Podman. Returns the end of a `podman run` line, up to the command."""
    tools.require_extras()
    for name, text in PODMAN.items():
        container.write(f"/etc/containers/{name}", text)
    return _import_image(container, "podman")


def _import_image(container: Container, engine: str) -> str:
    container.run(f"tar -C / -c bin lib lib64 sbin etc/passwd etc/group | {engine} import - {IMAGE}")
    devices = container.run("echo /dev/nvidia*").stdout.split()
    return " ".join(["--network none", *(f"-v {path}:{path}" for path in (*BORROWED, *devices)), IMAGE])
