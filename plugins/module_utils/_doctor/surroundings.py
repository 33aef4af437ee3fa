"""Checks what a job needs in a container besides the GPUs: systemd, its venv, disk, /dev/shm and locked memory."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from .._core.failure import GpuOpsError
from .._core.mask import shorten
from .._core.text import decode
from .._jobs.checks import require_systemd
from .._jobs.deployment import Deployment
from .._jobs.launch import Context
from .._jobs.store import LOG_ROOT
from .._linux.files import read_file
from .._linux.script import ShellFunction, program
from .._target.container import Container
from .._target.ctconfig import MOUNT_KEY, property_list
from .._target.secrets import STATE_ROOT
from .editor import ConfigEditor
from .problem import Problem, command, problem_from

_ROOMY_MIB = 1024
_MEMLOCK_KEY = "lxc.prlimit.memlock"
_TOOLKIT_CONFIG = "/etc/nvidia-container-runtime/config.toml"
_CAP_SYS_RESOURCE = 1 << 24

_SHOW_SPACE = ShellFunction("""
    show_space() (
        for folder; do
            while [ ! -e "$folder" ]; do folder=$(dirname "$folder"); done
            df -Pk "$folder"
        done
    )
""")


class _Space(NamedTuple):
    size_mib: int
    free_mib: int
    mount_point: str


def _space(container: Container, *folders: str) -> set[_Space]:
    """Measures the file systems that these folders are on, or would be made on."""
    text = container.shell.run(_SHOW_SPACE(*folders), "measuring free space").text
    rows = re.findall(r" ([0-9]{1,15}) +[0-9]+ +([0-9]{1,15}) +[0-9]+% (/.*)", text)
    return {_Space(int(size) // 1024, int(free) // 1024, shorten(place, 200)) for size, free, place in rows}


def systemd_problems(container: Container, deployment: Deployment) -> Iterator[Problem]:
    """Checks for systemd, which starts the jobs. If no job is set, its absence is only a warning."""
    try:
        require_systemd(container)
    except GpuOpsError as error:
        yield problem_from(error.failure, blocks_jobs=bool(deployment.job.command) or not container.shell.usable)


def venv_problems(container: Container, deployment: Deployment, context: Context) -> Iterator[Problem]:
    """Checks a venv that lies outside the releases. A venv inside a release is made by each deploy."""
    venv, dest = context.venv, container.settings.deploy.dest
    absolute = (deployment.job.venv or "").startswith("/")
    if not venv or deployment.proof.build or (dest and (not absolute or venv.startswith(f"{dest}/"))):
        return
    if container.shell.run(program("test", "-x", f"{venv}/bin/python"), f"checking {venv}").status:
        yield Problem(
            "venv_missing",
            f"{venv} has no working bin/python",
            "Make it and install the job's packages in it, or correct gpu_job_venv. Debian needs python3-venv for it.",
            [command("pct", "exec", container.vmid, "--", "python3", "-m", "venv", venv)],
        )


def disk_problems(container: Container, context: Context) -> Iterator[Problem]:
    """Checks the disks that take the records, the logs and the code."""
    volumes = {"/": "rootfs"}
    for key, value in container.config.entries:
        options = property_list(value, "volume")
        if re.fullmatch(r"mp[0-9]+", key) and not options.get("volume", "/").startswith("/"):  # else a node's folder
            volumes[options.get("mp", "")] = key
    for space in sorted(_space(container, STATE_ROOT, LOG_ROOT, container.settings.deploy.dest or context.workdir)):
        if space.free_mib < _ROOMY_MIB:
            volume = volumes.get(space.mount_point)
            yield Problem(
                "disk_full",
                f"{space.mount_point} has {space.free_mib} of {space.size_mib} MiB free",
                "Delete what is not needed, or enlarge the disk. Proxmox cannot shrink it again.",
                [command("pct", "resize", container.vmid, volume, "+10G")] if volume else [],
                blocks_jobs=space.free_mib == 0,
            )


def shared_memory_problems(container: Container, editor: ConfigEditor) -> Iterator[Problem]:
    """Checks /dev/shm, through which data loaders and NCCL pass their tensors."""
    for space in _space(container, "/dev/shm"):
        if space.size_mib < _ROOMY_MIB:
            memory = dict(container.config.entries).get("memory", "")
            mib = max(_ROOMY_MIB, int(memory) // 2 if memory.isdecimal() else 0)
            line = f"tmpfs dev/shm tmpfs size={mib}m,mode=1777,create=dir"
            yield Problem(
                "shm_small",
                f"/dev/shm holds only {space.size_mib} MiB, so data loaders may die of a bus error",
                "Enlarge it. That takes effect at the container's next start.",
                [*editor.remove_lines(MOUNT_KEY, "dev/shm "), editor.add_line(MOUNT_KEY, line)],
                blocks_jobs=False,
            )
        elif space.free_mib < space.size_mib // 10:
            yield Problem(
                "shm_full",
                f"/dev/shm has {space.free_mib} of {space.size_mib} MiB free",
                "See what is in it, and delete what dead jobs have left.",
                [command("pct", "exec", container.vmid, "--", "ls", "-lhS", "/dev/shm")],
                blocks_jobs=False,
            )


def memlock_problems(container: Container, editor: ConfigEditor) -> Iterator[Problem]:
    """Warns if a job can lock less memory than the node could let it. A higher limit would abort the start."""
    init = next((process for process in container.reader.scan() if process.ct_pid == 1), None)
    if init is None:
        return
    limit, most = _lockable_bytes(str(init.pid), not container.config.unprivileged), _lockable_bytes("self", True)
    if limit < most:
        value = "unlimited" if math.isinf(most) else str(int(most))
        done = (_MEMLOCK_KEY, value) in container.config.next_entries
        yield Problem(
            "memlock_limited",
            f"a job can lock only {int(limit) // 1024} KiB of memory, too little for RDMA or NCCL over InfiniBand",
            "If the job uses those, raise the limit. That takes effect at the container's next start.",
            [] if done else [*editor.remove_lines(_MEMLOCK_KEY), editor.add_line(_MEMLOCK_KEY, value)],
            blocks_jobs=False,
        )


def has_docker(container: Container) -> bool:
    """Whether Docker is installed in the container."""
    return not container.shell.run(program("command", "-v", "docker"), "looking for Docker").status


def toolkit_problems(container: Container) -> Iterator[Problem]:
    """Warns if NVIDIA's container toolkit would set device rules, which an unprivileged container may not."""
    search = program("grep", "-Eqs", r"^\s*no-cgroups\s*=\s*true", _TOOLKIT_CONFIG)
    if container.config.unprivileged and container.shell.run(search, f"reading {_TOOLKIT_CONFIG}").status == 1:
        setting = ("nvidia-ctk", "config", "--in-place", "--set", "nvidia-container-cli.no-cgroups=true")
        yield Problem(
            "docker_needs_no_cgroups",
            f"{_TOOLKIT_CONFIG} lacks no-cgroups = true, without which docker run --gpus fails in this container",
            "Set it.",
            [command("pct", "exec", container.vmid, "--", *setting)],
            blocks_jobs=False,
        )


def _lockable_bytes(pid: str, privileged: bool) -> float:
    """Finds the highest limit on locked memory that a process can give its children."""
    capabilities = re.search(r"^CapEff:\s*(\w+)", decode(read_file(f"/proc/{pid}/status")), re.MULTILINE)
    may_raise = privileged and capabilities and int(capabilities[1], 16) & _CAP_SYS_RESOURCE
    hard = re.search(r"^Max locked memory +\S+ +([0-9]+)", decode(read_file(f"/proc/{pid}/limits")), re.MULTILINE)
    return int(hard[1]) if hard and not may_raise else math.inf
