"""`make soak-replace`: seeded redeploys, restarts and rollbacks that are cut off, judged by processes and status.yml.

Cases come in series. Each series starts on a fresh node, and each case goes on from what the last one's rerun left.
"""

from __future__ import annotations

import argparse
import os
import queue
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

from .. import ContainerSpec, Lab, NodeSpec, playbook, wait_for
from ..machines.processes import Proc
from ..replacing import Job, MarkedModules

SERIES = 10
HANG_SECONDS = 120
LOAD_SECONDS = 0.2
NODE = NodeSpec("pve1", gpus=2, containers=[ContainerSpec(200), ContainerSpec(201, unprivileged=True)])
CTRL_C, DROPPED_SSH, KILLED_MODULE = CUTS = ("Ctrl-C", "dropped SSH", "killed module")
# What a cut is timed from, with its weight and the longest delay. Events keep their place on a slow machine too.
MOMENTS = {
    "start": (1, 2.0),  # of ansible-playbook
    "call": (4, 0.8),  # of the module call that follows the staging
    "signal": (3, 0.2),
    "exit": (5, 0.4),  # of the old run
    "launch": (3, 0.3),
    "crash": (6, 0.6),  # of a bad release
}
FAULTS = (
    "ran twice",
    "signalled twice",
    "reported as stopped",
    "gone, and not reported",
    "running, reported as down",
    "not finished by the node",
    "second job not running",
    "second job's run failed",
    "not running after a rerun",
    "wrong verdict of a rerun",
)


class Release(NamedTuple):
    """How a deployment behaves."""

    bad: bool
    service: bool
    smoke: bool
    save_seconds: float


class Case(NamedTuple):
    """One replacement, and how it is cut."""

    playbook: str
    release: Release | None  # for a redeploy
    cut: str
    moment: str
    delay: float
    second_job_after: float | None  # seconds from the start of the playbook

    @property
    def bad(self) -> bool:
        """Whether it deploys a release that crashes."""
        return bool(self.release and self.release.bad)


def _draw_release(chance: random.Random, may_be_bad: bool) -> Release:
    bad, service, smoke, slow = (chance.random() < share for share in (0.35, 0.3, 0.3, 0.25))
    return Release(bad and may_be_bad, service, smoke, save_seconds=1 if slow else 0)


def _draw(chance: random.Random, can_roll_back: bool) -> Case:
    name = chance.choices(("redeploy.yml", "restart.yml", "rollback.yml"), (3, 1, 1.5 * can_roll_back))[0]
    release = _draw_release(chance, may_be_bad=True) if name == "redeploy.yml" else None
    moments = [each for each in MOMENTS if each != "crash" or (release and release.bad)]
    moment = chance.choices(moments, [MOMENTS[each][0] for each in moments])[0]
    delay = round(chance.uniform(0, MOMENTS[moment][1]), 3)
    second_job_after = round(chance.uniform(0, 0.5), 3) if chance.random() < 0.25 else None
    return Case(name, release, chance.choice(CUTS), moment, delay, second_job_after)


class Series:
    """Two jobs in one container, on a GPU each, and the cases that are run on the first."""

    def __init__(self, lab: Lab, chance: random.Random) -> None:
        lab.restore()
        self._lab, self._node = lab, lab["pve1"]
        container = self._node[chance.choice(list(self._node.containers))]
        self._job, self._second = (Job(container, lab.folder, name) for name in ("train", "tune"))
        self._modules = {job: MarkedModules(self._node, job.name) for job in (self._job, self._second)}
        self._story: list[str] = []
        first = self._edit(_draw_release(chance, may_be_bad=False))
        for job, variables in ((self._job, first), (self._second, self._second.variables)):
            playbook.run(lab, "redeploy.yml", **self._variables(job, variables))
        self._releases = {self._job.version: self._current_release()}  # of the good versions

    @property
    def can_roll_back(self) -> bool:
        """Whether another good version than the running one has been deployed."""
        return len(self._releases) > 1

    def run(self, case: Case) -> tuple[list[str], str]:
        """Runs a case. Returns what to count, faults included, and what the playbooks printed."""
        self._story = []
        job, before = self._job, len(self._job.events())
        variables = self._edit(case.release) if case.release else {}
        wanted = [job.version] if case.release and not case.bad else job.running()
        if case.playbook == "rollback.yml":  # by name, or the rerun of a finished rollback would go back further
            wanted = [max(self._releases.keys() - wanted)]
            variables = {"gpu_rollback_to": self._releases[wanted[0]]}
        counted = [case.playbook, case.cut, *self._run_and_cut(case, variables, before)]
        counted += self._judge_the_cut(case)

        rerun_passed = self._finish(self._start(job, case.playbook, variables))
        if job.running() == wanted:
            self._releases.setdefault(wanted[0], self._current_release())
        else:
            counted.append("not running after a rerun")
        if rerun_passed == case.bad:
            counted.append("wrong verdict of a rerun")
        if len(self._second.running()) != 1:
            counted.append("second job not running")
        events = job.events()[before:]
        if job.events("twice") or self._second.events("twice"):
            counted.append("ran twice")
        if any(count > 1 for count in Counter(event.pid for event in events if event.kind == "signal").values()):
            counted.append("signalled twice")
        self._story.append(", ".join(f"{event.kind} {event.version}" for event in events))
        return list(dict.fromkeys(counted)), "\n".join(self._story)

    def _current_release(self) -> str:
        link = f"{self._job.variables['gpu_deploy_dest']}/current"
        return os.path.basename(self._job.container.run(f"readlink {link}").stdout.strip())

    def _edit(self, release: Release) -> dict[str, Any]:
        """Writes the job's next version, and returns the variables that deploy it."""
        self._job.edit(release.bad, LOAD_SECONDS, release.save_seconds)
        return {
            **self._job.variables,
            "gpu_deploy_keep": SERIES + 1,
            "gpu_job_service": release.service,
            "gpu_job_smoke": self._job.command_for("smoke") if release.smoke else None,
            "gpu_rollback_auto": release.bad,
        }

    def _variables(self, job: Job, more: dict[str, Any]) -> dict[str, Any]:
        entry = {"vmid": job.container.vmid, "gpu_devices": [0 if job is self._job else 1]}
        own = {"gpu_containers": [entry], "gpu_job_name": job.name, "gpu_job_settle": 0}
        return {**own, **self._modules[job].variables, **more}

    def _start(self, job: Job, name: str, variables: dict[str, Any]) -> subprocess.Popen[str]:
        return playbook.start(self._lab, name, own_group=True, **self._variables(job, variables))

    def _finish(self, play: subprocess.Popen[str]) -> bool:
        """Waits for a playbook, keeps its output, and returns whether it passed."""
        self._story.append(play.communicate(timeout=HANG_SECONDS)[0])
        return play.returncode == 0

    def _run_and_cut(self, case: Case, variables: dict[str, Any], before: int) -> Iterator[str]:
        """Runs the playbook, cuts it, and waits until the node has done all that it will do."""
        with ThreadPoolExecutor(1) as pool:
            second = None if case.second_job_after is None else pool.submit(self._replace_second, case.second_job_after)
            play = self._start(self._job, case.playbook, variables)
            yield from self._cut(case, play, before)
            self._finish(play)
            if second:
                yield "beside a second job"
                if not second.result() and case.cut != DROPPED_SSH:
                    yield "second job's run failed"
        for modules in self._modules.values():
            modules.wait(HANG_SECONDS)
        if case.bad:
            yield "bad releases"

    def _replace_second(self, after: float) -> bool:
        time.sleep(after)
        self._second.edit(load_seconds=LOAD_SECONDS)
        return self._finish(self._start(self._second, "redeploy.yml", self._second.variables))

    def _cut(self, case: Case, play: subprocess.Popen[str], before: int) -> Iterator[str]:
        """Cuts the playbook at the case's moment, and says where that fell."""
        modules = self._modules[self._job]
        calls: set[Proc] = set()

        def outermost() -> list[Proc]:
            found = modules.processes()
            return [each for each in found if each.ppid not in {other.pid for other in found}]

        def happened(kind: str) -> bool:
            return any(event.kind == kind for event in self._job.events()[before:])

        def follow(until: Callable[[], object]) -> None:
            while play.poll() is None and not until():
                calls.update(outermost())
                time.sleep(0.02)

        follow(lambda: case.moment == "start" or (len(calls) > 1 if case.moment == "call" else happened(case.moment)))
        due = time.monotonic() + case.delay
        follow(lambda: time.monotonic() >= due)
        if case.cut == KILLED_MODULE:
            follow(outermost)
        at_work, signalled = outermost(), happened("signal")
        if play.poll() is not None or (case.cut == KILLED_MODULE and not modules.kill()):
            yield "cut too late"
            return
        if case.cut == CTRL_C:
            os.killpg(play.pid, signal.SIGINT)
        elif case.cut == DROPPED_SSH:
            self._node.drop_ssh()
        if at_work and len(calls.union(at_work)) > 1:
            yield "cut inside the replacing call"
            if signalled:
                yield "cut inside it, after the first signal"

    def _judge_the_cut(self, case: Case) -> Iterator[str]:
        """Compares what runs with what status.yml says."""
        running, state = self._steady_reading()
        self._story.append(f"after the cut: versions {running} run, and the state is {state}")
        yield "left running" if running else f"left {state}"
        if state == "stopped":
            yield "reported as stopped"
        elif running and state == "down":
            yield "running, reported as down"
        elif not running and state != "down" and not (state == "crashed" and case.bad and case.cut == KILLED_MODULE):
            yield "gone, and not reported"
        if not running and case.cut != KILLED_MODULE:
            yield "not finished by the node"
        if len(self._second.running()) != 1:
            yield "second job not running"

    def _steady_reading(self) -> tuple[list[int], str]:
        """Returns the versions that run and the reported state. A killed module may leave a run loading or saving."""
        job = self._job

        def steady() -> bool:
            last = {event.pid: event.kind for event in job.events()}
            return all(last.get(process.pid) == "ready" for process in job.processes())

        for _try in range(3):
            with suppress(TimeoutError):
                wait_for(steady, 10)
            events = job.events()
            reports = {"gpu_report_dir": str(self._lab.folder)}
            playbook.run(self._lab, "status.yml", **self._variables(job, reports))
            running = job.running()
            if job.events() == events:
                break
        [container] = playbook.read_report(self._lab.folder, "status")["nodes"][0]["containers"]
        [reported] = [each for each in container["jobs"] if each["name"] == job.name]
        self._story.append(f"status.yml reports {reported}")
        return running, reported["state"]


def _run_series(lab: Lab, seed: str, numbers: range) -> Counter[str]:
    """Runs the cases of one series. After a fault, the rest get a fresh node."""
    counts: Counter[str] = Counter()
    series = None
    for number in numbers:
        chance = random.Random(f"{seed}.{number}")
        if series is None:
            series = Series(lab, chance)
        case = _draw(chance, series.can_roll_back)
        counted, story = series.run(case)
        counts.update(counted)
        if faults := [name for name in counted if name in FAULTS]:
            print(f"case {seed}.{number}: {'; '.join(faults)}\n{case}\n{story}\n", flush=True)
            series = None
    print(f"cases {numbers[0]} to {numbers[-1]} done", file=sys.stderr, flush=True)
    return counts


def _work(seed: str, waiting: queue.SimpleQueue[range]) -> Counter[str]:
    """Runs series in a lab of its own until none is waiting."""
    counts: Counter[str] = Counter()
    with Lab([NODE], pct_delay=0) as lab, suppress(queue.Empty):
        while True:
            counts += _run_series(lab, seed, waiting.get_nowait())
    return counts


def main() -> None:
    """Runs the soak, and exits with 1 if anything went wrong."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument("--seed", default="1")
    parser.add_argument("--first", type=int, default=0, help=f"the first case; a multiple of {SERIES} repeats a series")
    parser.add_argument("--labs", type=int, default=2, help="how many run at once")
    args = parser.parse_args()
    # A shell's background job ignores INT, and the playbooks would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    numbers, began = range(args.first, args.first + args.cases), time.monotonic()
    waiting: queue.SimpleQueue[range] = queue.SimpleQueue()
    for at in range(0, len(numbers), SERIES):
        waiting.put(numbers[at : at + SERIES])
    with ThreadPoolExecutor(args.labs) as pool:
        try:
            workers = [pool.submit(_work, args.seed, waiting) for _lab in range(min(args.labs, waiting.qsize()))]
            counts = sum((worker.result() for worker in workers), Counter[str]())
        finally:  # so that Ctrl-C ends the soak with the series under way
            with suppress(queue.Empty):
                while True:
                    waiting.get_nowait()
    print(f"{args.cases} replacements, simulated GPUs, seed {args.seed}; {time.monotonic() - began:.0f} s")
    for name in (*sorted(counts.keys() - set(FAULTS), key=str.lower), *FAULTS):
        print(f"  {name:<40}{counts[name]}")
    sys.exit(any(counts[name] for name in FAULTS))


if __name__ == "__main__":
    main()
