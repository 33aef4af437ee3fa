"""One random situation for a reset, and what must be true afterwards."""

from __future__ import annotations

import random
import shlex
from dataclasses import dataclass, field

from ..common import wait_for
from ..machines.container import Container
from ..machines.faults import Faults
from ..machines.node import Node
from ..machines.processes import Proc
from ..scene import WORKLOADS

TARGET, NEIGHBOUR = 200, 201
RESTART_SECONDS = 0.5
JOB_TAG = "soak-job"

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
SHAPES = ["", "--workers 2", "--orphan", "--disguise", "--zombie", "--ignore-term", "--hop 600", "--checkpoint /tmp/c"]


@dataclass
class Case:
    node: Node
    story: list[str] = field(default_factory=list)
    spared: list[Proc] = field(default_factory=list)  # must be alive afterwards
    may_pass: bool = True

    def job_remains(self) -> bool:
        return bool(self.node[TARGET].find(JOB_TAG)) or any(self.node.used_mib())


def _start(container: Container, command: str, user: str | None = None) -> Proc:
    process = container.spawn(command, user=user)
    wait_for(lambda: "ready" in process.output(), 120, command)
    return process


def _start_job(case: Case, dice: random.Random, number: int) -> None:
    container = case.node[TARGET]
    shape = dice.choice(SHAPES)
    script = f"{WORKLOADS}/train.py --tag {JOB_TAG} --gpus {dice.choice(['0', '1', '0,1'])} {shape}"
    command = f"{container.python} {script}"
    # A job whose first process exits by itself would be restarted all the time.
    layers = (
        []
        if "--orphan" in shape or "--hop" in shape
        else dice.sample(["launcher", "loop", "pipe", "unit"], dice.randint(0, 3))
    )
    if "launcher" in layers:
        command = f"{container.python} {WORKLOADS}/launcher.py --nproc-per-node=2 --max-restarts=3 {script}"
    if "pipe" in layers:
        command = f"sh -c {shlex.quote(f'{command} | cat')}"
    if "loop" in layers:
        command = f"bash -c {shlex.quote(f'while :; do {command}; sleep {RESTART_SECONDS}; done')}"
    case.story.append(f"{'unit: ' if 'unit' in layers else ''}{command}")
    if "unit" not in layers:
        _start(container, command, dice.choice([None, "trainer"]))
        return
    container.write(f"/root/job{number}.sh", f"exec {command}\n")
    properties = f"-p Restart=always -p RestartSec={RESTART_SECONDS} -p StandardOutput=append:/tmp/job{number}.log"
    container.run(f"systemd-run {properties} /bin/sh /root/job{number}.sh")
    wait_for(lambda: "ready" in container.run(f"cat /tmp/job{number}.log", check=False).stdout, 120, command)


def _add_trouble(case: Case, dice: random.Random) -> None:
    node, target = case.node, case.node[TARGET]
    train = f"{target.python} {WORKLOADS}/train.py"
    trouble = dice.choices(
        ["none", "harmless", "stale pid", "broken", "unprovable", "frozen", "neighbour", "protected", "stuck"],
        [30, 15, 10, 15, 8, 4, 8, 6, 4],
    )[0]
    case.story.append(f"trouble: {trouble}")
    case.may_pass = trouble in ("none", "harmless", "stale pid")
    faults = {"harmless": HARMLESS, "broken": BROKEN, "unprovable": UNPROVABLE}.get(trouble)
    if trouble in ("broken", "frozen"):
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
        case.spared.append(_start(target, f"{train} --tag keep-me"))
    elif trouble == "stuck":
        _start(target, f"{train} --stuck")


def set_up(node: Node, seed: str) -> Case:
    dice, case = random.Random(seed), Case(node)
    node.restore()
    for number in range(dice.randint(1, 3)):
        _start_job(case, dice, number)
    python = node[TARGET].python
    bystanders = [
        f"{python} {WORKLOADS}/idle.py",
        f"{python} {WORKLOADS}/monitor.py",
        f"{WORKLOADS}/jupyter-lab --kernels cpu",
    ]
    case.spared += [_start(node[TARGET], command) for command in dice.sample(bystanders, dice.randint(1, 2))]
    case.spared.append(_start(node[NEIGHBOUR], f"{python} {WORKLOADS}/idle.py train.py"))
    _add_trouble(case, dice)
    return case
