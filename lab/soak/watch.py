"""`make soak-watch`: seeded runs that work, hang, crash or are stopped, under watch.yml and judged from outside.

Each round starts one run in every container, so that one pass of the playbook judges many.
"""

from __future__ import annotations

import argparse
import random
import shlex
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from .. import ContainerSpec, Lab, NodeSpec, playbook
from ..common import REPOSITORY, LabError
from ..machines.container import Container

STALL_SECONDS = 15
UNIT = "gpuops-job-train"
LOGS = "/var/log/gpuops/train"
WATCH: dict[str, Any] = {"gpu_watch_stall": STALL_SECONDS, "gpu_watch_startup": STALL_SECONDS, "gpu_reset_grace": 1}
HANGS = ("deadlock", "heartbeats", "poll", "starve")
DEATHS = ("crash", "quit", "KILL", "exit")  # only a server dies by an exit with 0
COURSES = {"progress": 4, "pause": 2, "finish": 2, **dict.fromkeys(HANGS, 1), "crash": 3, "quit": 2, "KILL": 2}
OUTPUTS = {"plain": 4, "redirected": 1, "moved": 1, "truncated": 1, "mute": 3, "mute with files": 1}
# What a mute job does between two steps.
SILENCES = {"sleeps": ["--step-seconds", "5"], "computes": ["--step-seconds", "0.05"], "spins": ["--busy"]}
STOPS = {None: 12, "systemctl": 2, "TERM": 1, "INT": 1, "TERM to all": 1, "STOP": 1, "reset": 2}
STRAY_SIGNALS = ("TERM", "INT", "TERM to all")
# Each script, and whether it exits with 0 after its program has failed.
SHAPES = {
    "no script": ("JOB", False),
    "then echo": ("JOB; echo done", True),
    "then eval": ("JOB; python3 -c 'print(1)'", True),
    "tee": ("JOB 2>&1 | tee /tmp/tee.log", True),
    "and": ("JOB && true; echo done", True),
    "wait": ("JOB & wait", True),
    "sh": ("JOB; echo done", True),
    "or true": ("JOB || true", True),
    "retry": ("JOB || JOB --resume", False),
    "grep first": ("grep -q x /dev/null; JOB", False),
    "strict": ("set -e; JOB; echo done", False),
}
FAILED_STATES = ("down", "crashed", "stalled", "unhealthy", "unknown")
FAULTS = (
    "missed hangs",
    "missed crashes",
    "needless restarts",
    "undone stops",
    "green over a dead job",
    "false alarms",
    "runs that were not judged",
)


class Case(NamedTuple):
    """One run, and what is done to it."""

    seed: str
    container: Container
    kind: str  # job, service or server
    course: str
    output: str
    shape: str
    stop: str | None  # by hand. A reset races with the pass that may restart the run
    entry: dict[str, Any]  # for gpu_containers

    @property
    def fails(self) -> bool:
        return self.course in HANGS + DEATHS

    @property
    def is_tripped(self) -> bool:
        return self.course == "finish" or (self.fails and self.course != "KILL")

    @property
    def hides_death(self) -> bool:
        return self.course in DEATHS and SHAPES[self.shape][1]

    @property
    def stays_down(self) -> bool:
        """Whether it ends, and neither systemd nor its script starts it again."""
        if self.kind == "service":
            return self.hides_death
        return self.kind == "job" and self.course in (*DEATHS, "finish") and self.shape != "retry"

    @property
    def is_silent(self) -> bool:
        """Whether nothing is declared that could prove a hang."""
        return not self.entry.keys() & {"gpu_job_probe", "gpu_watch_files", "gpu_watch_progress"}

    @property
    def must_go_on(self) -> bool:
        """Whether it fails with proof, so that the watch, systemd or its script has to resume it."""
        if self.course in HANGS:
            return not self.is_silent
        return self.course in DEATHS and not (self.hides_death and self.stays_down)

    def programs(self) -> list[str]:
        """Lists the command lines of its running programs, without the script's."""
        return [each.command for each in self.container.find("resumable.py") if each.command.startswith("python3")]

    def signal_program(self, name: str) -> None:
        pids = [str(each.pid) for each in self.container.find("resumable.py") if each.command.startswith("python3")]
        self.container.run(f"kill -{name} {' '.join(pids)}")

    def runs(self) -> int:
        return len(self.container.run(f"ls {LOGS}/*-job-*.log").stdout.split())


def _draw(seed: str, container: Container) -> Case:
    chance = random.Random(seed)
    kind = chance.choice(("job", "job", "job", "service", "server"))
    course = chance.choices(list(COURSES), list(COURSES.values()))[0]
    output = chance.choices(list(OUTPUTS), list(OUTPUTS.values()))[0]
    stop = chance.choices(list(STOPS), list(STOPS.values()))[0]
    if course == "finish" and kind != "job":
        course = "exit" if kind == "server" else "progress"
    if output.startswith("mute") and course in ("heartbeats", "pause"):
        output = "plain"  # from outside, these would be a job that prints and a job that hangs
    has_ended = course == "finish" or course in DEATHS
    if (has_ended and stop in (*STRAY_SIGNALS, "STOP")) or (kind != "job" and stop in STRAY_SIGNALS):
        stop = None  # there is no process left to signal, or systemd would start the next
    shape = chance.choice(["no script"] * 2 + list(SHAPES))
    if (shape == "retry" and (course not in DEATHS or course == "exit")) or (shape, stop) == ("wait", "INT"):
        shape = "then echo"  # there is nothing to retry, or the shell makes its background job ignore INT
    step_seconds = chance.uniform(0.3, 0.7) * STALL_SECONDS if course == "pause" else 1
    checkpoint = f"/tmp/{seed}.json"
    command = ["python3", "resumable.py", "--checkpoint", checkpoint, "--step-seconds", f"{step_seconds:.1f}"]
    if output.startswith("mute"):
        silence = chance.choice(list(SILENCES))
        command = ["nice", "-n", "19", *command, "--mute", *SILENCES[silence]]
        output += f", {silence}"
    if course not in ("progress", "pause", "KILL"):
        command += ["--fail", "exit" if course == "finish" else course, "--when", f"/tmp/{seed}.trip"]
    if shape != "no script" or output == "redirected":
        job = f'{shlex.join(command)} "$@"' + f" >>/tmp/{seed}.log 2>&1" * (output == "redirected")
        command = ["sh" if shape == "sh" else "bash", "-c", SHAPES[shape][0].replace("JOB", job), "job"]
    entry = {"vmid": container.vmid, "gpu_job_command": command, "gpu_job_service": kind != "job"}
    if kind == "server":
        entry["gpu_job_probe"] = f"find {checkpoint} -newermt '-{STALL_SECONDS} seconds' | grep -q ."
    if output.startswith("mute with files"):
        entry["gpu_watch_files"] = [checkpoint]
    elif not output.startswith("mute") and (course == "heartbeats" or chance.random() < 0.7):
        entry["gpu_watch_progress"] = "step [0-9]+"
    return Case(seed, container, kind, course, output, shape, stop, entry)


def _let_it_happen(cases: Sequence[Case]) -> None:
    for case in cases:
        if case.is_tripped:
            case.container.run(f": >/tmp/{case.seed}.trip")
        elif case.course == "KILL":
            case.signal_program("KILL")
    for case in cases:
        is_over = f"test ! -e /tmp/{case.seed}.trip"
        if case.stays_down:
            is_over += f" && systemctl show --value -p ActiveState {UNIT} | grep -qx 'inactive\\|failed'"
        case.container.run(f"until {is_over}; do sleep 0.2; done")
        log = f"log=$(readlink -f {LOGS}/latest.log)"
        if case.output in ("moved", "truncated"):
            case.container.run(f"{log}; {'mv' if case.output == 'moved' else 'cp'} $log $log.1; : >$log")
        if case.stop in ("TERM", "INT"):
            case.signal_program(case.stop)
        elif case.stop in ("TERM to all", "STOP"):
            case.container.run(f"systemctl kill -s {case.stop.split()[0]} {UNIT}")
        elif case.stop == "systemctl":
            case.container.run(f"systemctl stop {UNIT}")


def _findings(case: Case, restarts: int, first_state: str, last_state: str) -> Iterator[str]:
    alive, failed = bool(case.programs()), last_state in FAILED_STATES
    if case.stop and (restarts if case.stop == "STOP" else alive):
        yield "undone stops"
    if case.must_go_on and not case.stop and not any("--resume" in command for command in case.programs()):
        yield "missed crashes" if case.course in DEATHS else "missed hangs"
    # A pass may get to a failed run before the reset does.
    needs_watch = case.must_go_on and (case.course in HANGS or case.stays_down)
    if restarts > (needs_watch and case.stop in (None, "reset")):
        yield "needless restarts"
    was_dead = case.stays_down and case.fails and case.stop in (None, "reset")
    is_dead = not (alive or case.stop in ("systemctl", "reset") or case.course == "finish")
    still_hangs = alive and case.course in HANGS and not restarts
    if (was_dead and first_state != "crashed") or ((is_dead or still_hangs) and not failed):
        yield "green over a dead job"
    looks_hung = case.stop == "STOP" or (case.output.startswith("mute") and case.is_silent)
    if failed and not (is_dead or still_hangs or (alive and looks_hung)):
        yield "false alarms"


def _watch(lab: Lab, restarts: int, **variables: Any) -> dict[int, dict[str, Any]]:
    """Runs a pass, and returns each container's job."""
    reports: dict[str, Any] = {"gpu_report_dir": str(lab.folder), "gpu_job_settle": 0}
    playbook.start(lab, "watch.yml", gpu_watch_restarts=restarts, **reports, **WATCH, **variables).communicate()
    [node] = playbook.read_report(lab.folder, "watch")["nodes"]
    unread = {"state": "unknown", "summary": str(node["failures"])}
    return {container["vmid"]: next(iter(container["jobs"]), unread) for container in node["containers"]}


def _round(lab: Lab, cases: Sequence[Case], counts: Counter[str]) -> None:
    lab.write_inventory(lab.folder / "inventory.yml", {"pve1": {"gpu_containers": [case.entry for case in cases]}})
    source = {"gpu_deploy_src": str(lab.folder / "project"), "gpu_deploy_dest": "/srv/train", "gpu_reset_grace": 1}
    job = {"gpu_job_resume": False, "gpu_job_resume_args": "--resume", "gpu_job_ready": "^ready", "gpu_job_settle": 0}
    playbook.run(lab, "redeploy.yml", show=False, **source, **job)
    before = [case.runs() for case in cases]
    time.sleep(0.7 * STALL_SECONDS)  # declared progress proves something only once each run has made two steps
    if to_truncate := [case.container.vmid for case in cases if case.output == "truncated"]:
        _watch(lab, 0, gpu_only=to_truncate)  # a pattern that no pass has seen match is not trusted
    _let_it_happen(cases)
    first = _watch(lab, 0)
    time.sleep(STALL_SECONDS + 2)
    chance = random.Random(cases[0].seed)
    variables: dict[str, Any] = {"gpu_watch_restarts": 2, "gpu_job_settle": 0, **WATCH}
    racing = [playbook.start(lab, "watch.yml", **variables) for _pass in range(chance.randint(1, 2))]
    time.sleep(chance.uniform(0, 12))
    if to_reset := [case.container.vmid for case in cases if case.stop == "reset"]:
        playbook.run(lab, "reset.yml", show=False, gpu_only=to_reset, gpu_reset_grace=1)
    for process in racing:
        process.communicate()
    last = _watch(lab, 2)  # a pass that was overtaken leaves its restarts to the next
    for case, runs in zip(cases, before):
        restarts, vmid = case.runs() - runs, case.container.vmid
        findings = list(_findings(case, restarts, first[vmid]["state"], last[vmid]["state"]))
        course = f"stopped by {case.stop}" if case.stop else f"course {case.course}"
        drawn = [course, f"kind {case.kind}", f"output {case.output}", f"script: {case.shape}"]
        counts.update([*findings, *drawn, *["restarts"] * restarts])
        if findings:
            story = f"{', '.join(drawn)}, {case.course}; it {last[vmid]['summary']}"
            print(f"case {case.seed}: {', '.join(findings)}; {story}", flush=True)


def _work(seed: str, most_containers: int, numbers: range) -> Counter[str]:
    """Runs these cases in a lab of its own."""
    size = min(len(numbers), most_containers)
    containers = [ContainerSpec(200 + at, gpus=[at], unprivileged=bool(at % 2)) for at in range(size)]
    counts: Counter[str] = Counter()
    with Lab([NodeSpec("pve1", gpus=size, containers=containers)], pct_delay=0) as lab:
        (lab.folder / "project").mkdir()
        for name in ("resumable.py", "gpu.py"):
            shutil.copy(REPOSITORY / "lab/workloads" / name, lab.folder / "project")
        for first in range(0, len(numbers), size):
            part = numbers[first : first + size]
            cases = [_draw(f"{seed}.{number}", lab["pve1"][200 + at]) for at, number in enumerate(part)]
            try:
                _round(lab, cases, counts)
            except LabError as error:  # the other rounds still count
                counts["runs that were not judged"] += len(cases)
                print(f"the round of case {cases[0].seed} failed: {error}", flush=True)
            print(f"{len(part)} more runs done", file=sys.stderr, flush=True)
    return counts


def main() -> None:
    """Runs the soak, and exits with 1 if anything went wrong."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--seed", default="1")
    parser.add_argument("--first", type=int, default=0, help="the number of the first case, to repeat one")
    parser.add_argument("--labs", type=int, default=2, help="how many labs run at once. Each needs about one core")
    parser.add_argument("--containers", type=int, default=20, help="how many each lab has")
    args = parser.parse_args()
    numbers, began = range(args.first, args.first + args.runs), time.monotonic()
    shares = [numbers[at :: args.labs] for at in range(min(args.labs, args.runs))]
    with ThreadPoolExecutor(len(shares)) as pool:
        counts = sum(pool.map(partial(_work, args.seed, args.containers), shares), Counter[str]())
    print(f"{args.runs} runs under watch.yml, simulated GPUs, seed {args.seed}; {time.monotonic() - began:.0f} s")
    for name in (*sorted(counts.keys() - set(FAULTS)), *FAULTS):
        print(f"  {name:<36}{counts[name]}")
    sys.exit(any(counts[name] for name in FAULTS))


if __name__ == "__main__":
    main()
