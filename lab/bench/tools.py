"""Timing and the rivals, for the benchmark."""

from __future__ import annotations

import json
import os
import random
import re
import shlex
import statistics
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .. import playbook
from ..cluster import Lab
from ..common import LabError, wait_for
from ..machines.container import Container
from ..machines.processes import Proc
from ..machines.specs import ContainerSpec, NodeSpec
from ..scene import WORKLOADS

ONE_NODE = NodeSpec("pve1", gpus=8, containers=[ContainerSpec(200)])
QUERY = "nvidia-smi --query-gpu=index,memory.used --format=csv,noheader"


class Rival(NamedTuple):
    """One way to do the work. Only `run` is timed."""

    run: Callable[[], object]
    prepare: Callable[[], object] = lambda: None
    finish: Callable[[], object] = lambda: None


def race(runs: int, rivals: Mapping[str, Rival]) -> dict[str, float]:
    """Times the rivals, and returns their median seconds. They take turns, since the machine drifts."""
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    for _run in range(runs):
        for name, rival in rivals.items():
            rival.prepare()
            began = time.perf_counter()
            rival.run()
            seconds[name].append(time.perf_counter() - began)
            rival.finish()
    medians = {name: statistics.median(each) for name, each in seconds.items()}
    for name, each in seconds.items():
        print(
            f"  {name:<34}{medians[name]:7.2f} s   ({min(each):.2f} to {max(each):.2f}, {len(each)} runs)", flush=True
        )
    return medians


def target(what: str, value: float, unit: str, at_most: float | None = None, at_least: float | None = None) -> None:
    """Prints a figure, and whether it meets its target."""
    met = (at_most is None or value <= at_most) and (at_least is None or value >= at_least)
    bound = f"at most {at_most}" if at_most is not None else f"at least {at_least}"
    print(f"  {what:<34}{value:7.2f} {unit:<3} target {bound}: {'met' if met else 'MISSED'}", flush=True)


def task_seconds(lab: Lab, name: str, *arguments: str, **variables: Any) -> dict[str, float]:
    """Runs a playbook, and returns the seconds from each heading that Ansible prints to the next."""
    every_heading = {"ANSIBLE_STDOUT_CALLBACK": "default", "ANSIBLE_DISPLAY_SKIPPED_HOSTS": "true"}
    seconds: dict[str, float] = defaultdict(float)
    task, began = "Ansible's start", time.perf_counter()
    process = playbook.start(lab, name, *arguments, env=every_heading, **variables)
    for line in process.stdout or ():
        if heading := re.match(r"TASK \[(?:.* : )?(.*)\]|PLAY RECAP", line):
            seconds[task] += time.perf_counter() - began
            task, began = heading[1] or "Ansible's exit", time.perf_counter()
    if process.wait():
        raise LabError(f"{name} failed")
    return {**seconds, task: time.perf_counter() - began}


def show_profile(title: str, samples: Sequence[Mapping[str, float]]) -> None:
    """Prints each task's median over several results of `task_seconds`."""
    print(f"  {title}")
    for task in samples[0]:
        print(f"    {task:<60}{statistics.median(sample[task] for sample in samples):6.2f}")


def fresh_jobs(containers: Sequence[Container], arguments: str = "--gpus all") -> list[Proc]:
    """Leaves each container with one new job that holds its GPUs."""
    for container in containers:
        container.kill_workloads()
    jobs = [each.spawn(f"{each.python} {WORKLOADS}/train.py {arguments}") for each in containers]
    wait_for(lambda: all("ready" in job.output() for job in jobs), 120, "the jobs to start")
    return jobs


def _own_playbook(lab: Lab, name: str, tasks: Sequence[Mapping[str, Any]]) -> Path:
    path = lab.folder / f"{name}.yml"
    path.write_text(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": tasks}]))
    return path


def role_playbook(lab: Lab, role: str) -> Path:
    """A user's own play that runs one of the roles."""
    return _own_playbook(lab, role, [{"import_role": {"name": f"gpuops.proxmox.{role}"}}])


def floor(lab: Lab, *arguments: str) -> Rival:
    """The least that Ansible can do: one task that queries the GPUs."""
    path = _own_playbook(lab, "floor", [{"command": f"pct exec 200 -- {QUERY}"}])
    playbook.run(lab, path, *arguments)  # opens the SSH connections that all playbooks then share
    return Rival(lambda: playbook.run(lab, path, *arguments))


def one_liner(container: Container) -> Rival:
    """The shell line that reset.yml replaces, repaired so that it does not kill its own shell."""
    jobs: list[Proc] = []

    def run() -> None:
        line = f"kill -9 {jobs[-1].pid}; sleep 8; {QUERY}"
        remote = f"pct exec {container.vmid} -- bash -c {shlex.quote(line)}"
        subprocess.run([*container.node.ssh_command(), remote], check=True, capture_output=True)

    return Rival(run, lambda: jobs.extend(fresh_jobs([container])))


def stock_deploy(lab: Lab, source: Path) -> Rival:
    """A deploy from Ansible's own modules, file by file."""
    names = sorted(path.name for path in source.iterdir())
    tasks: list[dict[str, Any]] = [
        {"copy": {"src": f"{source}/{{{{ item }}}}", "dest": "/var/tmp/{{ item }}"}, "loop": names},
        {"command": "pct push 200 /var/tmp/{{ item }} /root/{{ item }}", "loop": names},
    ]
    path = _own_playbook(lab, "stock", tasks)
    return Rival(lambda: playbook.run(lab, path), lambda: write_files(source, len(names)))


def write_files(folder: Path, count: int, size: int = 4096) -> None:
    """Writes that many files, with new content every time."""
    folder.mkdir(exist_ok=True)
    for number in range(count):
        (folder / f"file{number}.txt").write_bytes(random.randbytes(size))


class PeakMemory:
    """The largest resident size of any process that `pids` names while the block runs, in MB."""

    def __init__(self, pids: Callable[[], Sequence[int]]) -> None:
        self.megabytes = 0.0
        self._pids = pids
        self._done = threading.Event()
        self._watcher = threading.Thread(target=self._watch)

    def __enter__(self) -> PeakMemory:
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._watcher.join()

    def _watch(self) -> None:
        while not self._done.wait(0.02):
            for pid in self._pids():
                try:
                    kilobytes = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[:1]
                except OSError:
                    continue
                self.megabytes = max([self.megabytes, *(int(each) * 1024 / 1e6 for each in kilobytes)])


def on_the_node(container: Container) -> list[int]:
    """The node's own processes, which the module is one of."""
    return [int(pid) for pid in (container.node.cgroup / "cgroup.procs").read_text().split()]


def on_the_controller(pid: int | None = None) -> list[int]:
    """ansible-playbook and its workers."""
    found = []
    try:
        for child in map(
            int, Path(f"/proc/{pid or os.getpid()}/task/{pid or os.getpid()}/children").read_text().split()
        ):
            if b"ansible-playbook" in Path(f"/proc/{child}/cmdline").read_bytes():
                found += [child, *on_the_controller(child)]
    except OSError:
        pass
    return found
