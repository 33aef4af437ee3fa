"""One random situation for a reset, and what must be true afterwards."""

from __future__ import annotations

import random
import shutil
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass, field

from ..common import empty_folder, make_folder, wait_for, write_file
from ..machines.container import Container
from ..machines.faults import Faults
from ..machines.node import Node
from ..machines.processes import Proc
from ..scene import WORKLOADS
from .shapes import BYSTANDER_TAG, JOB_TAG, OWNERS, WEB_UI_TAG, Job, draw

TARGET, NEIGHBOUR = 200, 201
FREEZE_SECONDS = 3  # the whole grace
BYSTANDERS = ["idle.py", "monitor.py", "jupyter-lab --kernels cpu"]

# A reset must refuse these before it sends any signal.
BROKEN: list[Faults] = [
    {"stdout": "", "rc": 0},
    {"signal": 9},
    {"stdout": "Failed to initialize NVML: Driver/library version mismatch\n", "rc": 18},
    {"lost": [1]},
    {"missing": [0]},
    {"values": {0: {"memory.used": "[N/A]"}}},
    {"values": {1: {"gpu_recovery_action": "Reset"}}},
    {"hang": True},
    {"pct_hang": True},
    {"attach": "pids"},
]
UNPROVABLE: list[Faults] = [{"stdout": "", "rc": 0, "after": 1}, {"lost": [0], "after": 1}, {"idle_mib": 2}]
HARMLESS: list[Faults] = [{"rejected": ["gpu_recovery_action"]}, {"linger": 0.5}, {"delay": 0.3}, {"binary": "local"}]


@dataclass
class Case:
    """A node that is ready for its reset."""

    node: Node
    story: list[str] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    spared: list[Proc] = field(default_factory=list)  # must be alive afterwards
    may_pass: bool = True
    must_be_refused: bool = False

    def job_remains(self) -> bool:
        """Whether a process of a job lives, a GPU is in use, or something is still frozen."""
        target = self.node[TARGET]
        frozen = (file.parent for file in target.cgroup.rglob("cgroup.freeze") if file.read_text().strip() == "1")
        return bool(target.find(JOB_TAG)) or any(self.node.used_mib()) or any(frozen)

    def lost_checkpoints(self) -> int:
        """Counts the jobs that could have saved, and have not."""
        return 0 if self.must_be_refused else sum(job.saves and not job.file("saved").exists() for job in self.jobs)

    def lines_that_ran_on(self) -> int:
        """Counts the jobs whose next stage has run."""
        return sum(job.file("ran-on").exists() for job in self.jobs)

    def clear_away(self, went_well: bool) -> None:
        """Makes the node ready for the next case. A restore may rebuild a container, which costs as much as a case."""
        node = self.node
        if not went_well or not self.may_pass or any(job.place in OWNERS for job in self.jobs):
            node.restore()
            return
        if any(job.place == "required unit" for job in self.jobs):
            node[TARGET].run("systemctl stop 'soak-*-site.service'")
        node[TARGET].kill_workloads()
        node.clear_faults()
        empty_folder(node.shared / "ledger")


def _start(container: Container, command: str) -> Proc:
    process = container.spawn(command)
    wait_for(lambda: "ready" in process.output(), 120, command)
    return process


def _start_jobs_and_bystanders(case: Case, dice: random.Random, seed: str, without: Collection[str]) -> None:
    target, folder = case.node[TARGET], case.node.shared / "output/soak"
    shutil.rmtree(folder, ignore_errors=True)
    make_folder(folder, 0o777)
    lines = []
    for number in range(dice.randint(1, 3)):
        job = Job(target, folder, f"job{number}", seed)
        has_owner = any(other.place in OWNERS for other in case.jobs)
        lines.append(draw(job, dice, OWNERS if has_owner else without))
        case.jobs.append(job)
        case.story.append(" < ".join(filter(None, job.story)))
    bystanders = dice.sample(BYSTANDERS, dice.randint(1, 2))
    write_file(folder / "bystanders.log", "", 0o666)
    output = "</dev/null >>/lab/state/output/soak/bystanders.log 2>&1"
    lines += [f"setsid -f {target.python} {WORKLOADS}/{command} {output}" for command in bystanders]
    target.run("\n".join(["set -e", *lines]))
    expected = {folder / "bystanders.log": len(bystanders), **{job.file("log"): job.starting for job in case.jobs}}
    wait_for(lambda: all(log.read_text().count("ready") >= count for log, count in expected.items()), 120, seed)
    names = ("idle.py", "monitor.py", "jupyter-lab", "ipykernel", WEB_UI_TAG, "bash --norc")
    case.spared += [
        process
        for process in target.processes()
        if any(name in process.command for name in names) and not process.title.startswith("tmux")
    ]
    for job in case.jobs:
        if job.place == "suspended":
            own = [process.pid for process in target.find(f"/{job.name}.")]
            target.run(f"kill -STOP {' '.join(map(str, own))}")


def _add_trouble(case: Case, dice: random.Random) -> None:
    node, target = case.node, case.node[TARGET]
    train = f"{target.python} {WORKLOADS}/train.py"
    trouble = dice.choices(
        [
            "none",
            "harmless",
            "stale pid",
            "broken",
            "unprovable",
            "frozen",
            "neighbour",
            "protected",
            "stuck",
            "backup",
        ],
        [30, 15, 10, 15, 8, 4, 8, 6, 4, 8],
    )[0]
    case.story.append(f"trouble: {trouble}")
    case.may_pass = trouble in ("none", "harmless", "stale pid", "backup")
    # An unknown launcher is spared, so its supervisord is not asked, and starts it again.
    case.may_pass &= not any(line.endswith("unknown launcher < supervisord") for line in case.story)
    case.must_be_refused = trouble in ("broken", "frozen")
    faults = {"harmless": HARMLESS, "broken": BROKEN, "unprovable": UNPROVABLE}.get(trouble)
    if case.must_be_refused:
        case.spared += [each for each in target.find(JOB_TAG) if "--hop" not in each.command]
    if faults:
        fault = dice.choice(faults)
        case.story.append(str(fault))
        node.fault(TARGET, **fault)
    elif trouble == "stale pid":
        node.fault("node", extra_apps=[(0, dice.choice(case.spared).node_pid, 900, "python3")])
    elif trouble == "frozen":
        target.freeze()
    elif trouble == "neighbour":
        case.spared.append(_start(node[NEIGHBOUR], f"{train} --workers 1"))
    elif trouble == "protected":
        case.spared.append(_start(target, f"{train} --tag {BYSTANDER_TAG}"))
    elif trouble == "stuck":
        _start(target, f"{train} --stuck")
    elif trouble == "backup":
        job = Job(target, case.jobs[0].folder, "frozen", "", saves=True)
        saver = _start(target, f"{train} --tag {job.tag} --checkpoint {job.inside('saved')} --checkpoint-seconds 1")
        case.jobs.append(job)
        threading.Thread(target=_freeze_during_save, args=(target, saver), daemon=True).start()


def _freeze_during_save(container: Container, saver: Proc) -> None:
    while saver.alive() and "saving" not in saver.output():
        time.sleep(0.05)
    if saver.alive():
        container.freeze()
        time.sleep(FREEZE_SECONDS)
        container.thaw()


def set_up(node: Node, seed: str, without: Collection[str]) -> Case:
    """Draws a case from its seed, and starts it on a node that is cleared. No job runs in a place in `without`."""
    dice, case = random.Random(seed), Case(node)
    _start_jobs_and_bystanders(case, dice, seed, without)
    neighbour = node[NEIGHBOUR]
    case.spared += neighbour.find("idle.py") or [_start(neighbour, f"{neighbour.python} {WORKLOADS}/idle.py train.py")]
    _add_trouble(case, dice)
    return case
