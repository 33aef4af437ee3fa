"""Waiting for a job, and fetching its results."""

from __future__ import annotations

import shlex
import shutil
import subprocess
from typing import Any

from .. import playbook
from ..cluster import Lab
from . import tools
from .tools import ONE_NODE, PeakMemory, Rival, race, target

DEST = "/srv/train"
SMALL_MEGABYTES = 50


def ended(runs: int) -> None:
    """wait.yml and fetch.yml, and their roles, for a finished job with a short log and with a million lines"""
    with Lab([ONE_NODE]) as lab:
        source, results = lab.folder / "source", lab.folder / "results"
        tools.write_files(source, 1000)
        job: dict[str, Any] = {"gpu_deploy_src": str(source), "gpu_deploy_shared": ["out"], "gpu_job_gpus": 0}

        def rival(name: str) -> Rival:
            path = name if name.endswith(".yml") else tools.role_playbook(lab, name)
            given: dict[str, Any] = {"gpu_fetch_dest": str(results)} if "fetch" in name else {}
            return Rival(lambda: playbook.run(lab, path, **given), lambda: shutil.rmtree(results, ignore_errors=True))

        for lines in (10, 1_000_000):
            command = f"seq -f 'step %.0f, loss 0.25' {lines} && date >out/result"
            playbook.run(lab, "redeploy.yml", gpu_job_command=command, gpu_job_resume=False, **job)
            names = ("wait.yml", "gpu_wait", "fetch.yml", "gpu_fetch")
            race(runs, {"floor": tools.floor(lab), **{f"{name}, {lines:,} lines": rival(name) for name in names}})


def fetch(runs: int, megabytes: int = 5000) -> None:
    """fetch.yml, 5 GB against tar over SSH and against 50 MB"""
    with Lab([ONE_NODE]) as lab:
        container, source, results, peaks = lab["pve1"][200], lab.folder / "source", lab.folder / "results", {}
        tools.write_files(source, 1)
        playbook.run(lab, "deploy.yml", gpu_deploy_src=str(source), gpu_deploy_dest=DEST, gpu_deploy_shared=["out"])
        for size in (SMALL_MEGABYTES, megabytes):  # five checkpoints each, which do not compress
            folder = f"{DEST}/shared/out/{size}"
            container.run(f"mkdir {folder}")
            for number in range(5):
                container.run(f"head -c {size * 200_000} /dev/urandom >{folder}/{number}.pt")

        def empty_results() -> None:
            shutil.rmtree(results, ignore_errors=True)
            results.mkdir()
            container.run("sync")

        def run(size: int) -> None:
            playbook.run(lab, "fetch.yml", gpu_fetch_paths=f"out/{size}", gpu_fetch_dest=str(results))

        def tar() -> None:
            packing = [*container.node.ssh_command(), f"pct exec 200 -- tar -C {DEST}/shared -cf - out/{megabytes}"]
            line = f"{shlex.join(packing)} | tar -xf -"
            subprocess.run(["bash", "-o", "pipefail", "-c", line], cwd=results, stdin=subprocess.DEVNULL, check=True)

        rivals = {
            "ssh ... pct exec tar": Rival(tar, empty_results),
            "fetch.yml": Rival(lambda: run(megabytes), empty_results),
            "nothing changed": Rival(lambda: run(megabytes)),
        }
        took = race(min(runs, 3), rivals)
        for size in (SMALL_MEGABYTES, megabytes):  # apart from the timing, since sampling takes CPU
            empty_results()
            with PeakMemory(tools.on_the_controller) as here, PeakMemory(lambda: tools.on_the_node(container)) as there:
                run(size)
            peaks[size] = here.megabytes, there.megabytes
    target("fetch.yml / tar", took["fetch.yml"] / took["ssh ... pct exec tar"], "x", at_most=1.5)
    for side, small, large in zip(("controller", "node"), peaks[SMALL_MEGABYTES], peaks[megabytes]):
        target(f"{side}'s peak, {large:.0f} / {small:.0f} MB", large / small, "x", at_most=1.1)
