"""Checks the GPUs from inside a container: the driver's libraries, and the memory that cards show when idle."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from .._gpu.idle import idle_limit_line
from .._gpu.verdict import Evidence, holders_of, judge
from .._linux.script import ShellFunction
from .._target.container import Container
from .._target.ctconfig import nvidia_hook
from .node_side import NodeSide
from .problem import Problem, command, for_attach, problem_from

CUDA_LIBRARY, SMI_LIBRARY = "libcuda", "libnvidia-ml"

_SHOW_LIBRARIES = ShellFunction("""
    show_driver_libraries() (
        for name; do
            ldconfig -p 2>/dev/null | grep -F "$name.so.1 " | head -n 1 | while read -r line; do
                readlink -e "${line##* => }"
            done
        done
    )
""")


_SHOW_CDI_FILES = ShellFunction("""
    show_cdi_files() (
        grep -sHo -m 1 'libcuda[.]so[.][0-9][0-9][0-9][0-9.]*' /etc/cdi/* /var/run/cdi/*
    )
""")


def cdi_problems(container: Container, node_side: NodeSide) -> Iterator[Problem]:
    """Warns of CDI files, for Podman or Docker, that name another driver than the node has, or will have."""
    text = container.shell.run(_SHOW_CDI_FILES(), "looking for CDI files").text
    for path, version in re.findall(r"^(/[\w./-]{1,200}):libcuda\.so\.([0-9.]{3,20})$", text, re.MULTILINE)[:10]:
        seen = f"{path} names the libraries of driver {version}, and will not follow an upgrade of the node's driver"
        generate = command("pct", "exec", container.vmid, "--", "nvidia-ctk", "cdi", "generate", f"--output={path}")
        if version != node_side.version:
            yield Problem("cdi_file_stale", seen, f"Write it anew for driver {node_side.version}.", [generate], False)
        elif node_side.installed_version not in (None, version):
            yield Problem("cdi_file_stale", seen, "After the node's next boot, run doctor.yml again.", (), False)


def library_versions(container: Container) -> dict[str, str]:
    """Finds the version of each of the driver's two libraries that the container's loader knows."""
    text = container.shell.run(_SHOW_LIBRARIES(CUDA_LIBRARY, SMI_LIBRARY), "looking for the driver's libraries").text
    return dict(re.findall(rf"/({CUDA_LIBRARY}|{SMI_LIBRARY})\.so\.([0-9]{{3}}[0-9.]{{1,20}})$", text, re.MULTILINE))


def describe_versions(node_side: NodeSide, versions: Mapping[str, str]) -> str:
    """Names the driver's version on the node and in the container."""
    inside = " and ".join(f"{name} {version}" for name, version in versions.items()) or "none of its libraries"
    if len(versions) > 1 and len(set(versions.values())) == 1:
        inside = versions[CUDA_LIBRARY]
    return f"the node has driver {node_side.version or 'none'}, and the container has {inside}"


def install_problem(container: Container, name: str, seen: str, blocks_jobs: bool) -> Problem:
    """Makes a problem that is fixed by giving the container the libraries of the node's driver."""
    if nvidia_hook(container.config.entries):
        return Problem(
            name,
            seen,
            "LXC's NVIDIA hook brings the node's libraries at a restart.",
            (),
            blocks_jobs,
            needs_restart=True,
        )
    return for_attach(name, seen, blocks_jobs)


def memory_problems(evidence: Evidence, shared_on_purpose: bool) -> Iterator[Problem]:
    """Lists the memory that would fail a reset after it has stopped the container's own jobs."""
    idle = []
    for gpu in evidence.reading.gpus:
        alone = evidence._replace(reading=evidence.reading._replace(gpus=[gpu], faults=[]))
        failures = judge(alone)
        explained = holders_of(gpu, evidence.processes) or idle_limit_line([gpu], evidence.listed_uuids)
        if failures and explained and not judge(alone._replace(max_used_mib=gpu.used_mib or 0)):
            idle.append(gpu)
            continue
        for found in failures:
            if found.code == "memory_unowned":
                yield problem_from(found)
            elif found.code == "foreign_holder" and not shared_on_purpose:
                advice = (
                    "A reset of this container alone would fail. "
                    "If the card is shared on purpose, add this line to its variables: gpu_reset_scope: container"
                )
                yield Problem(found.code, found.seen, advice, blocks_jobs=False)
    if idle:
        amounts = ", ".join(f"{gpu} shows {gpu.used_mib} MiB" for gpu in idle)
        line = f"gpu_verify_max_used_mib: {max(gpu.used_mib or 0 for gpu in idle)}"
        seen = f"{amounts} without any job, so a redeploy would stop the old run and start nothing"
        yield Problem("card_idles_above_limit", seen, f"Add this line to the node's variables: {line}")
