"""`make soak`: seeded runs that progress, pause, hang, crash or are stopped, under watch.yml and judged from outside.

Each round starts one run in every container, so that one pass of the playbook judges many.
"""

from __future__ import annotations

import argparse
import random
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .. import ContainerSpec, Lab, NodeSpec, playbook, wait_for
from ..common import REPOSITORY
from ..machines.container import Container

STALL_SECONDS = 15
CONTAINERS_PER_NODE = 20
NODES = 2
UNIT = "gpuops-job-train"
LOGS = "/var/log/gpuops/train"
WATCH: dict[str, Any] = {"gpu_watch_stall": STALL_SECONDS, "gpu_watch_startup": STALL_SECONDS, "gpu_reset_grace": 1}
COURSES = ("progress", "pause", "finish", "deadlock", "heartbeats", "crash", "KILL")
FAILING = ("deadlock", "heartbeats", "crash", "KILL")
STOPS = (None, "systemctl", "TERM", "reset")
COUNTED = ("missed hangs", "missed crashes", "needless restarts", "undone stops")


class Case(NamedTuple):
    """One run, and what is done to it."""

    seed: str
    container: Container
    course: str
    stop: str | None  # by hand. A reset races with the pass that may restart the run
    entry: dict[str, Any]  # for gpu_containers


def _draw(seed: str, container: Container) -> Case:
    chance = random.Random(seed)
    course = chance.choice(COURSES)
    stop = chance.choices(STOPS, weights=(7, 1, 1, 2))[0]
    if course in ("finish", "crash", "KILL") and stop != "reset":
        stop = None  # there is no process left to stop
    step_seconds = chance.uniform(0.3, 0.7) * STALL_SECONDS if course == "pause" else 1
    command = ["python3", "resumable.py", "--checkpoint", f"/tmp/{seed}.json", "--step-seconds", f"{step_seconds:.1f}"]
    if course == "finish":
        command += ["--steps", str(chance.randint(2, 5))]
    elif course in FAILING and course != "KILL":
        command += ["--fail", course, "--when", f"/tmp/{seed}.trip"]
    entry = {"vmid": container.vmid, "gpu_job_command": command}
    if course == "heartbeats" or chance.random() < 0.5:
        entry["gpu_watch_progress"] = "step [0-9]+"
    return Case(seed, container, course, stop, entry)


def _runs(case: Case) -> int:
    return len(case.container.run(f"ls {LOGS}/*-job-*.log").stdout.split())


def _let_it_happen(cases: Sequence[Case]) -> None:
    tripped = [case for case in cases if "--when" in case.entry["gpu_job_command"]]
    for case in tripped:
        case.container.run(f": >/tmp/{case.seed}.trip")
    wait_for(
        lambda: all(
            case.container.run(f"test ! -e /tmp/{case.seed}.trip", check=False).returncode == 0 for case in tripped
        ),
        60,
    )
    for case in cases:
        if case.course == "KILL" or case.stop == "TERM":
            case.container.run(f"systemctl kill -s {'KILL' if case.course == 'KILL' else 'TERM'} {UNIT}")
        elif case.stop == "systemctl":
            case.container.run(f"systemctl stop {UNIT}")


def _findings(case: Case, restarts: int) -> Iterator[str]:
    alive = bool(case.container.find("resumable.py"))
    must_resume = case.course in FAILING and not case.stop
    if case.stop and alive:
        yield "undone stops"
    if must_resume and not (alive and "resuming after" in case.container.read(f"{LOGS}/latest.log")):
        yield "missed crashes" if case.course in ("crash", "KILL") else "missed hangs"
    # A pass may get to a failed run before the reset does.
    if restarts > (case.course in FAILING and case.stop in (None, "reset")):
        yield "needless restarts"


def _round(lab: Lab, cases: Sequence[Case], nodes: dict[int, str], counts: Counter[str]) -> None:
    hosts: dict[str, dict[str, Any]] = {}
    for case in cases:
        hosts.setdefault(nodes[case.container.vmid], {"gpu_containers": []})["gpu_containers"].append(case.entry)
    lab.write_inventory(lab.folder / "inventory.yml", hosts)
    source = {"gpu_deploy_src": str(lab.folder / "project"), "gpu_deploy_dest": "/srv/train"}
    job = {"gpu_job_resume_args": "--resume", "gpu_job_ready": "^step", "gpu_job_settle": 0}
    playbook.run(lab, "redeploy.yml", show=False, **source, **job)
    before = [_runs(case) for case in cases]
    _let_it_happen(cases)

    def start_pass(restarts: int) -> Any:
        return playbook.start(lab, "watch.yml", gpu_watch_restarts=restarts, gpu_job_settle=0, **WATCH)

    start_pass(0).communicate()
    time.sleep(STALL_SECONDS + 1)
    chance = random.Random(cases[0].seed)
    racing = [start_pass(2) for _pass in range(chance.randint(1, 2))]
    time.sleep(chance.uniform(0, 10))
    to_reset = [case.container.vmid for case in cases if case.stop == "reset"]
    if to_reset:
        playbook.run(lab, "reset.yml", show=False, gpu_only=to_reset, gpu_reset_grace=1)
    for process in racing:
        process.communicate()
    # A pass that was overtaken leaves its restarts to the next.
    last_pass = start_pass(2)
    output = last_pass.communicate()[0]
    if last_pass.returncode:
        counts["failed last passes"] += 1
        print(output)
    for case, runs in zip(cases, before):
        restarts = _runs(case) - runs
        findings = list(_findings(case, restarts))
        counts.update([*findings, f"stopped by {case.stop}" if case.stop else case.course, *["restarts"] * restarts])
        if findings:
            print(f"case {case.seed}: {', '.join(findings)}; {case.course}, stop: {case.stop}", flush=True)


def main() -> None:
    """Runs the soak, and exits with 1 if anything went wrong."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", default="1")
    parser.add_argument("--first", type=int, default=0, help="the number of the first case, to repeat one")
    args = parser.parse_args()
    vmids = range(200, 200 + min(args.runs, NODES * CONTAINERS_PER_NODE))
    nodes = {vmid: f"pve{vmid % NODES}" for vmid in vmids}
    specs = []
    for name in dict.fromkeys(nodes.values()):
        own = [vmid for vmid in vmids if nodes[vmid] == name]
        containers = [ContainerSpec(vmid, gpus=[at], unprivileged=bool(at % 2)) for at, vmid in enumerate(own)]
        specs.append(NodeSpec(name, gpus=len(own), containers=containers))
    counts: Counter[str] = Counter()
    numbers = range(args.first, args.first + args.runs)
    with Lab(specs, pct_delay=0) as lab:
        (lab.folder / "project").mkdir()
        for name in ("resumable.py", "gpu.py"):
            shutil.copy(REPOSITORY / "lab/workloads" / name, lab.folder / "project")
        for at in range(0, args.runs, len(vmids)):
            cases = [
                _draw(f"{args.seed}.{number}", lab[nodes[vmid]][vmid]) for number, vmid in zip(numbers[at:], vmids)
            ]
            _round(lab, cases, nodes, counts)
            print(f"{at + len(cases)} of {args.runs}", file=sys.stderr, flush=True)
    wrong = (*COUNTED, "failed last passes")
    print(f"{args.runs} runs under watch.yml, simulated GPUs, seed {args.seed}")
    for name in (*sorted(counts.keys() - set(wrong)), *wrong):
        print(f"  {name:<22}{counts[name]}")
    sys.exit(any(counts[name] for name in wrong))


if __name__ == "__main__":
    main()
