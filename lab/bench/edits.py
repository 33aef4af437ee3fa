"""The parts of the benchmark that work on a deployed job."""

from __future__ import annotations

import itertools
import shlex
import statistics
import subprocess
from collections.abc import Callable
from functools import partial
from typing import Any

from .. import playbook
from ..cluster import Lab
from ..common import LabError
from ..replacing import Job
from . import tools
from .tools import ONE_NODE, QUERY, Rival, race, target

LOOKING = ("watch.yml", "status.yml")
JOB = """\
import itertools, sys, time
sys.path.insert(0, "/lab/workloads")
import gpu
for index in range(len(gpu.visible())):
    gpu.allocate(index, 1024)
for step in itertools.count(1):
    print(f"step {{step}} of edit {edit}.", flush=True)
    time.sleep(0.5)
"""


class Project:
    """A folder whose train.py prints its steps, and which edit of it runs."""

    def __init__(self, lab: Lab, files: int = 1, **variables: Any) -> None:
        self._lab = lab
        self._edits = itertools.count(1)
        self.folder = lab.folder / "source"
        self.variables = {
            "gpu_deploy_src": str(self.folder),
            "gpu_deploy_dest": "/srv/train",
            "gpu_job_command": ["python3", "train.py"],
            **variables,
        }
        tools.write_files(self.folder, files - 1)
        self.edit()
        self.redeploy()

    def edit(self) -> None:
        self._edit = next(self._edits)
        (self.folder / "train.py").write_text(JOB.format(edit=self._edit))

    def redeploy(self) -> None:
        playbook.run(self._lab, "redeploy.yml", **self.variables)

    def await_a_step(self, process: subprocess.Popen[str]) -> None:
        """Reads the process's output until it shows a step of the latest edit."""
        if not any(f" of edit {self._edit}." in line for line in process.stdout or ()):
            raise LabError("no step of the edited job was shown")


def redeploy(runs: int) -> None:
    """redeploy.yml, 1,000 files, one changed; no settling time, the job's own start included"""
    with Lab([ONE_NODE]) as lab:
        project = Project(lab, files=1000, gpu_job_settle=0)
        took = race(runs, {"floor": tools.floor(lab), "redeploy.yml": Rival(project.redeploy, project.edit)})
    target("redeploy.yml / floor", took["redeploy.yml"] / took["floor"], "x", at_most=2.3)


def idle(runs: int) -> None:
    """From the old job's exit to the new job's launch in redeploy.yml, with no smoke test"""
    with Lab([ONE_NODE]) as lab:
        job = Job(lab["pve1"][200], lab.folder)
        for _run in range(runs + 1):
            job.edit()
            playbook.run(lab, "redeploy.yml", gpu_job_settle=0, **job.variables)
        exits, launches = job.events("exit"), job.events("launch")[1:]
    if not len(exits) == len(launches) == runs:
        raise LabError(f"{runs} redeploys gave {len(exits)} exits and {len(launches)} launches")
    seconds = [new.at - old.at for old, new in zip(exits, launches)]
    target(f"exit to launch (worst {max(seconds):.2f})", statistics.median(seconds), "s", at_most=0.5)


def profile_redeploy(runs: int) -> None:
    """Seconds per task of that redeploy.yml"""
    with Lab([ONE_NODE]) as lab:
        project, samples = Project(lab, files=1000, gpu_job_settle=0), []
        for _run in range(runs):
            project.edit()
            samples.append(tools.task_seconds(lab, "redeploy.yml", **project.variables))
    tools.show_profile("one node", samples)


def watch(runs: int) -> None:
    """watch.yml and status.yml over a healthy job"""
    with Lab([ONE_NODE]) as lab:
        Project(lab, gpu_job_settle=0)
        took = race(
            runs, {"floor": tools.floor(lab), **{name: Rival(partial(playbook.run, lab, name)) for name in LOOKING}}
        )
    for name in LOOKING:
        target(f"{name} / floor", took[name] / took["floor"], "x", at_most=1.0)


def sweep(runs: int) -> None:
    """redeploy.yml for eight jobs on free cards against one, 1,000 files, with the default settling time"""
    with Lab([ONE_NODE]) as lab:
        jobs = {f"lr-{number}": {"gpu_job_command": "python3 train.py"} for number in range(8)}
        settings = {"gpu_deploy_dest": None, "gpu_devices": "auto", "gpu_jobs": jobs, "gpu_job_name": "lr-*"}
        project = Project(lab, files=1000, **settings)

        def rival(names: str) -> Rival:
            variables = {**project.variables, "gpu_job_name": names}
            return Rival(lambda: playbook.run(lab, "redeploy.yml", **variables), project.edit)

        took = race(min(runs, 3), {"one": rival("lr-0"), "eight": rival("lr-*")})
    target("eight / one", took["eight"] / took["one"], "x", at_most=2)


def every(runs: int) -> None:
    """The other playbooks, and each role in a play of the user's own, over a job with 1,000 files"""
    with Lab([ONE_NODE]) as lab:
        project = Project(lab, files=1000, gpu_job_settle=0, gpu_job_resume=False)

        def rival(name: str, prepare: Callable[[], object] = lambda: None, **more: Any) -> Rival:
            path = name if name.endswith(".yml") else tools.role_playbook(lab, name)
            return Rival(lambda: playbook.run(lab, path, **project.variables, **more), prepare)

        def edited() -> None:
            project.edit()
            project.redeploy()

        rivals = {
            "floor": tools.floor(lab),
            "doctor.yml": rival("doctor.yml"),
            "logs.yml": rival("logs.yml"),
            "exec.yml": rival("exec.yml", gpu_exec_command="true"),
            "hold.yml": rival("hold.yml", gpu_hold_for=0),
            "restart.yml": rival("restart.yml"),
            "rollback.yml": rival("rollback.yml", edited),
            "redeploy.yml": rival("redeploy.yml", project.edit),
            "gpu_redeploy": rival("gpu_redeploy", project.edit),
            "reset.yml": rival("reset.yml"),
            "gpu_job": rival("gpu_job"),
            "gpu_reset": rival("gpu_reset"),
            "verify.yml": rival("verify.yml"),
            "gpu_verify": rival("gpu_verify"),
            "deploy.yml": rival("deploy.yml", project.edit),
            "gpu_deploy": rival("gpu_deploy", project.edit),
            "remove.yml": rival("remove.yml", gpu_job_name="train")._replace(finish=project.redeploy),
        }
        took = race(runs, rivals)
    print("  against the floor:", ", ".join(f"{name} {took[name] / took['floor']:.2f}" for name in rivals))


def _by_redeploy(lab: Lab, project: Project) -> Rival:
    plays: list[subprocess.Popen[str]] = []

    def run() -> None:
        plays.append(playbook.start(lab, "redeploy.yml", **project.variables))
        project.await_a_step(plays[-1])

    def finish() -> None:
        output = plays[-1].communicate()[0]
        if plays[-1].returncode:
            raise LabError(f"redeploy.yml failed\n{output}")

    return Rival(run, project.edit, finish)


def _by_hand(lab: Lab, project: Project) -> Rival:
    """scp, pct push, the one-liner, a start with nohup, and tail, each over a connection of its own."""
    node = lab["pve1"]
    ssh = node.ssh_command()
    scp = ["scp", "-F", str(node.keys / "config"), "-P", str(node.port)]
    tails: list[subprocess.Popen[str]] = []

    def in_container(line: str) -> list[str]:
        return [*ssh, f"pct exec 200 -- bash -c {shlex.quote(line)}"]

    def run() -> None:
        pids = " ".join(str(process.pid) for process in node[200].find("train.py"))
        for command in (
            [*scp, str(project.folder / "train.py"), f"{ssh[-1]}:/tmp/train.py"],
            [*ssh, "pct push 200 /tmp/train.py /root/train.py"],
            in_container(f"kill -9 {pids}; sleep 8; {QUERY}"),
            in_container("nohup python3 /root/train.py >/root/log 2>&1 </dev/null &"),
        ):
            subprocess.run(command, check=True, capture_output=True)
        tails.append(subprocess.Popen(in_container("tail -f /root/log"), stdout=subprocess.PIPE, text=True))
        project.await_a_step(tails[-1])

    def finish() -> None:
        tails[-1].terminate()
        tails[-1].communicate()

    return Rival(run, project.edit, finish)


def first_step(runs: int) -> None:
    """From an edit to the first step on the screen, with the defaults"""
    with Lab([ONE_NODE]) as lab:
        project = Project(lab, gpu_reset_scope="gpu")  # it also replaces the run that was started by hand
        took = race(runs, {"by hand": _by_hand(lab, project), "redeploy.yml": _by_redeploy(lab, project)})
    target("by hand - redeploy.yml", took["by hand"] - took["redeploy.yml"], "s", at_least=4)
