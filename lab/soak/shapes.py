"""The ways in which people launch a job: a program, under some parents, in some place."""

from __future__ import annotations

import random
import shlex
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from .. import engines
from ..common import write_file
from ..machines.container import Container
from ..scene import WORKLOADS

JOB_TAG = "soak-job"
BYSTANDER_TAG = "keep-me"  # the soak protects these
WEB_UI_TAG = "--stay"  # and spares this
RESTART_SECONDS = 0.5

SAVERS = ["", "--workers 2", "--checkpoint-prints 200", "--checkpoint-seconds 0.2"]
# These take longer than the soak's grace.
SAVERS += ["--checkpoint-seconds 4 --checkpoint-pieces 4", "--checkpoint-seconds 4 --checkpoint-pieces 8 --shards"]
OTHERS = ["", "--workers 2", "--disguise", "--zombie", "--ignore-term", "--ignore-term --shared-memory {name}"]
OTHERS += ["--ignore-term --metrics /tmp/{name}.losses"]
# Options of shapes.py: jobs of several processes, which save only if they are stopped in the right order.
FAMILIES = [
    "--saver parent --channel pipe",
    "--saver parent --channel unix --start exec",
    "--saver parent --channel tcp --start exec --parent-on-term forward",
    "--saver parent --channel pipe --parent-on-term ask --worker-on-term nothing",
    "--saver sibling --channel pipe",
    "--start exec --parent-on-term forward --loader",
    "--start exec --rank die",
    "--saver parent --channel pipe --write-seconds 4",
    "--channel pipe --parent-on-term ask --worker-on-term quit --task-seconds 2",  # a pool
]
LEAVERS = [*["--orphan"] * 4, "--hop 600"]  # their first process exits, so no parent could wait for them
PARENTS = ["stages", "set -e", "trap", "loop", "pipe", "timeout", "make", "reads", "terminal", "waits", "exits"]
PLACES = {
    "background": 20,
    "suspended": 6,
    "tmux": 12,
    "prompt": 4,
    "typed list": 4,
    "typed loop": 4,
    "oneshot": 3,
    "unit": 12,
    "required unit": 6,
    "unit with KillSignal": 4,
    "our unit": 12,
    "make -j": 6,
    "trap and helper": 6,
    "web UI": 6,
    "supervisord": 4,
    "docker": 3,
}
OWNERS = ("supervisord", "docker")  # each needs a daemon, so a case has at most one


@dataclass
class Job:
    """One job, and the files that tell what became of it."""

    container: Container
    folder: Path  # as the host sees it
    name: str
    seed: str
    story: list[str] = field(default_factory=list)
    saves: bool = False
    place: str = ""
    starting: int = 1  # how many of its processes will say "ready"
    _scripts: int = 0

    def inside(self, suffix: str) -> str:
        """The path of one of its files in the container."""
        return f"/lab/state/{self.folder.relative_to(self.container.shared)}/{self.name}.{suffix}"

    def file(self, suffix: str) -> Path:
        """The same file on the host."""
        return self.folder / f"{self.name}.{suffix}"

    def script(self, text: str) -> str:
        """Writes a script or a makefile, and returns its path in the container."""
        self._scripts += 1
        write_file(self.file(f"{self._scripts}.txt"), f"{text}\n")
        return self.inside(f"{self._scripts}.txt")

    @property
    def tag(self) -> str:
        """A word that is in the command lines of this job alone."""
        return f"{JOB_TAG}/{self.name}."

    @property
    def next_stage(self) -> str:
        """What runs after the program, and must not."""
        return f"touch {self.inside('ran-on')}; rm -f {self.inside('saved')}"


def _under(job: Job, parent: str, command: str) -> str:
    """Puts a parent above a command. Each command is a simple one, which `exec` can run."""
    scripts = {
        "stages": f"{command}\n{job.next_stage}",
        "set -e": f"set -e\n{command}\n{job.next_stage}",
        "trap": f"trap '{job.next_stage}' EXIT TERM\n{command}",
        "loop": f"while :; do {command}; {job.next_stage}; sleep {RESTART_SECONDS}; done",
        "pipe": f"{command} | cat",
    }
    habits = {
        "reads": "--reads pipe",
        "terminal": "--reads terminal",
        "waits": "--on-term wait",
        "exits": "--on-term exit",
    }
    if parent in scripts:
        return f"{'sh' if parent in ('stages', 'pipe') else 'bash'} {job.script(scripts[parent])}"
    if parent in habits:
        return f"{job.container.python} {WORKLOADS}/parent.py {habits[parent]} --then '{job.next_stage}' {command}"
    if parent == "make":
        rule = f"all:\n\t-{command}\n\t{job.next_stage}"
        return f"make -sf {job.script(rule)}"
    return f"timeout 600 {command}"


def _in_place(job: Job, command: str, dice: random.Random) -> str:
    """The shell code that starts a command in the job's place."""
    python, place = job.container.python, job.place
    helper = f"{python} {WORKLOADS}/idle.py {BYSTANDER_TAG}"
    if place in ("make -j", "trap and helper", "web UI"):
        job.starting += 1
        job_script = f"sh {job.script(f'exec {command}')}"
        rules = f"all: a b\na:\n\t{job_script}\n\t{job.next_stage}\nb:\n\t{helper}"
        trapping = f"trap 'kill $(jobs -p)' EXIT\n{helper} &\n{job_script}\n{job.next_stage}"
        command = {
            "make -j": f"make -j2 -sf {job.script(rules)}",
            "trap and helper": f"bash {job.script(trapping)}",
            "web UI": f"{python} {WORKLOADS}/parent.py {WEB_UI_TAG} --also '{python} {WORKLOADS}/idle.py' {job_script}",
        }[place]
    log = job.inside("log")
    launch = f"/bin/sh {job.script(f'exec {command} >>{log} 2>&1')}"
    if place == "tmux":
        return f"tmux new-session -d -s {job.name} 'exec {launch}'"
    then = f"/bin/sh {job.script(job.next_stage)}"
    typed = {
        "prompt": launch,
        "typed list": f"{launch}; {then}",
        "typed loop": f"for _ in 1 2; do {launch}; {then}; done",
    }
    if place in typed:
        terminal = f"tmux new-session -d -s {job.name} 'exec bash --norc'"
        return f"{terminal}; tmux send-keys -t {job.name} '{typed[place]}' Enter"
    if place == "oneshot":
        return f"systemd-run -qG --no-block -u soak-{job.name} -p Type=oneshot -p 'ExecStartPost={then}' {launch}"
    if place == "unit":
        return f"systemd-run -qG -u soak-{job.name} -p Restart=always -p RestartSec={RESTART_SECONDS} {launch}"
    if place == "unit with KillSignal":
        return f"systemd-run -qG -u soak-{job.name} -p KillSignal=SIGINT {launch}"
    if place == "our unit":
        return f"systemd-run -qG -u gpuops-job-{job.name} {launch}"
    if place == "required unit":
        job.starting += 1
        site = f"-u soak-{job.name}-site -p Requires=soak-{job.name}.service -p StandardOutput=append:{log} {helper}"
        return f"systemd-run -qG -u soak-{job.name} {launch}; systemd-run -qG {site}"
    if place == "supervisord":
        program = shlex.quote(f"[program:job]\ncommand={launch}\nautorestart=true\nstartsecs=0\nstopwaitsecs=1")
        return f"echo {program} >/etc/supervisor/conf.d/job.conf; systemctl start supervisor"
    if place == "docker":
        return f"docker run -d --restart always {engines.start_docker(job.container)} {launch}"
    as_user = dice.choice(["", "setpriv --reuid=trainer --regid=trainer --init-groups"])
    return f"setsid -f {as_user} {launch} </dev/null >/dev/null 2>&1"


def _trainer(job: Job, dice: random.Random, options: str, may_have_launcher: bool) -> str:
    """The command for train.py, alone or as a rank."""
    train = f"{WORKLOADS}/train.py --tag {job.tag} --gpus {dice.choice(['0', '1', '0,1'])}"
    signal = "INT" if job.place == "unit with KillSignal" else "TERM"
    checkpoint = f"--checkpoint {job.inside('saved')} --checkpoint-on {signal}" if job.saves else ""
    python, command = job.container.python, f"{train} {options} {checkpoint}"
    launcher = dice.choices(["", "torchrun", "unknown launcher"], [72, 20, 8])[0] if may_have_launcher else ""
    job.story.append(launcher)
    if launcher == "torchrun":
        return f"{python} {WORKLOADS}/launcher.py --max-restarts=3 {dice.choice(['', '--store'])} {command}"
    if launcher:
        job.starting += 1
        return f"perl {WORKLOADS}/ranks.pl '{python} {command}' '{python} {train}'"
    return f"{python} {command}"


def draw(job: Job, dice: random.Random, without: Collection[str]) -> str:
    """Draws a job's shape, in none of the places in `without`. Returns the shell code that starts it."""
    kind = dice.choices([SAVERS, FAMILIES, OTHERS, LEAVERS], [45, 22, 28, 5])[0]
    options = dice.choice(kind).format(name=f"{job.seed}-{job.name}")
    job.saves = kind in (SAVERS, FAMILIES)
    places = {
        place: weight
        for place, weight in PLACES.items()
        if (place == "background" or kind is not LEAVERS) and place not in without
        if place != "unit with KillSignal" or kind is SAVERS
        if not (place == "docker" and job.container.spec.unprivileged)
        if not (place == "suspended" and options == "--zombie")  # it has no command line to be found by
    }
    job.place = dice.choices(list(places), list(places.values()))[0]
    job.story += ["saves" if job.saves else "does not save", options]
    if kind is FAMILIES:
        job.starting += "--rank" in options
        command = f"{job.container.python} {WORKLOADS}/shapes.py --tag {job.tag} {options} {job.inside('saved')}"
    else:
        command = _trainer(job, dice, options, may_have_launcher=kind is not LEAVERS)
    for parent in dice.sample(PARENTS, 0 if kind is LEAVERS else dice.randint(0, 3)):
        command = _under(job, parent, command)
        job.story.append(parent)
    job.story.append(job.place)
    write_file(job.file("log"), "", 0o666)
    return _in_place(job, command, dice)
