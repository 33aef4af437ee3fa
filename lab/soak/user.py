"""`make soak-user`: a user types playbooks in random order, with default settings, and pastes what a refusal prints.

In between come edits, crashes and a stranger's job. The verdict comes from what the job itself notes at each launch.
"""

from __future__ import annotations

import argparse
import json
import random
import shlex
import shutil
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .. import ContainerSpec, Lab, NodeSpec, playbook, wait_for
from ..common import write_file
from ..machines.processes import Proc
from ..scene import WORKLOADS

NODE = NodeSpec("pve1", gpus=2, containers=[ContainerSpec(200)])
MOVES = {"edit": 4, "bad edit": 1, "redeploy": 1, "restart": 2, "rollback": 2, "watch": 1, "reset": 1}
FAULTS = ("a checkpoint went back", "arguments were lost", "the stranger's job died", "a playbook failed wrongly")
# How the job finds its checkpoint.
BY_ARGUMENT, BY_ITSELF, NEVER = KINDS = ("by argument", "by itself", "never")
TRAINER = """\
import argparse, json, pathlib, sys, time
sys.path.insert(0, "{workloads}")
import gpu
from model import VERSION
parser = argparse.ArgumentParser()
parser.add_argument("--lr")
parser.add_argument("--resume", action="store_true", default={by_itself})
args, checkpoint = parser.parse_args(), pathlib.Path("out/step")
found = int(checkpoint.read_text()) if checkpoint.exists() else 0
step = found if args.resume else 0
checkpoint.parent.mkdir(exist_ok=True)
with open("/var/tmp/launches", "a") as launches:
    print(json.dumps({{"found": found, "began_after": step, "lr": args.lr}}), file=launches)
while True:
    step += 1
    checkpoint.with_suffix(".new").write_text(str(step))
    checkpoint.with_suffix(".new").replace(checkpoint)
    if step == found * args.resume + 1:
        gpu.allocate(0, 256)
    print("step", step, flush=True)
    time.sleep(0.3)
"""


class Series:
    """One user with one job, from its first start on."""

    def __init__(self, lab: Lab, name: str) -> None:
        self._lab, self._name, self._chance = lab, name, random.Random(name)
        self._container = lab["pve1"][200]
        self._source, self._reports = lab.folder / "source", lab.folder / "reports"
        self._kind = self._chance.choice(KINDS)
        self._stranger: Proc | None = None
        self._launches: list[dict[str, Any]] = []
        self._typed: list[str] = []
        self._version = 0
        self._has_bad_code = False
        self.counts: Counter[str] = Counter()

    def play(self, moves: int) -> None:
        """Starts the job, and makes that many moves."""
        self._set_up()
        self._edit()
        self._type("redeploy.yml", "-e", "gpu_job_extra_args=--lr=0.1")
        for move in self._chance.choices(list(MOVES), list(MOVES.values()), k=moves):
            if move == "watch" or self._chance.random() < 0.15:
                self._container.run("systemctl kill -s KILL gpuops-job-train", check=False)
                wait_for(lambda: not self._container.find("trainer.py"), what="the crash")
            if not self._stranger and self._chance.random() < 0.25:
                self._let_a_stranger_in()
            if "edit" in move:
                self._edit(bad=move == "bad edit")
            given = {"watch": ["-e", "gpu_watch_restarts=3"], "reset": ["-e", "gpu_job_name=train"]}.get(move, [])
            self._type("redeploy.yml" if "edit" in move else f"{move}.yml", *given)

    def _set_up(self) -> None:
        self._lab.restore()
        write_file(self._source / "trainer.py", TRAINER.format(workloads=WORKLOADS, by_itself=self._kind == BY_ITSELF))
        variables = {
            "gpu_containers": [200],
            "gpu_deploy_src": str(self._source),
            "gpu_job_command": "python3 trainer.py",
            "gpu_job_settle": 0,  # only to save time
            "gpu_report_dir": str(self._reports),
            "gpu_devices": self._chance.choice(([], [0])),
            "gpu_deploy_shared": ["out"] if self._kind != NEVER or self._chance.random() < 0.5 else [],
            "gpu_job_resume_args": "--resume" if self._kind == BY_ARGUMENT else None,
        }
        self._lab.write_inventory(self._lab.folder / "inventory.yml", {"pve1": variables})

    def _edit(self, bad: bool = False) -> None:
        self._version += 1
        self._has_bad_code |= bad
        write_file(self._source / "model.py", f"VERSION = {self._version}{' / 0' if bad else ''}\n")

    def _let_a_stranger_in(self) -> None:
        stranger = self._container.spawn(f"python3 {WORKLOADS}/train.py --gpus {self._chance.choice('01')}")
        wait_for(lambda: "ready" in stranger.output(), what="the stranger's job")
        self._stranger = stranger

    def _type(self, name: str, *arguments: str, refused_as: tuple[str, ...] = ()) -> None:
        """Runs a playbook and judges it. If it is refused, one of its printed commands is pasted."""
        self._typed.append(shlex.join([name, *arguments]))
        shutil.rmtree(self._reports, ignore_errors=True)
        output = playbook.start(self._lab, name, *arguments).communicate()[0]
        [node] = playbook.read_report(self._reports, name.removesuffix(".yml"))["nodes"]
        self.counts["pasted commands" if refused_as else "typed playbooks"] += 1
        self._judge_launches(name, output)
        self._judge_stranger(is_asked="memory_held" in refused_as, output=output)
        for failure in node["failures"][:1]:
            code = failure["code"]
            self.counts[code] += 1
            if code in ("resume_unclear", "memory_held") and code not in refused_as and failure.get("commands"):
                # The user knows that a job which never resumes cannot go on.
                offered = [each for each in failure["commands"] if self._kind != NEVER or "resume=true" not in each]
                self._type(*shlex.split(self._chance.choice(offered))[1:], refused_as=(*refused_as, code))
            elif not self._is_expected(name, code):
                self._fault("a playbook failed wrongly", output)

    def _is_expected(self, name: str, code: str) -> bool:
        is_crash = code == "job_exited" and self._has_bad_code
        return is_crash or name == "watch.yml" or (name, code) == ("rollback.yml", "no_deployment")

    def _judge_launches(self, name: str, output: str) -> None:
        noted = self._container.run("cat /var/tmp/launches", check=False).stdout.splitlines()
        is_afresh = "gpu_job_resume=false" in self._typed[-1]
        # With nothing to lose, a redeploy or a rollback is a new experiment, which has only the arguments it is given.
        is_new = name in ("redeploy.yml", "rollback.yml") and "gpu_job_resume=true" not in self._typed[-1]
        for launch in map(json.loads, noted[len(self._launches) :]):
            self.counts["launches"] += 1
            if launch["began_after"] < launch["found"] and not is_afresh:
                self._fault("a checkpoint went back", output)
            has_lost = self._launches and self._launches[-1]["lr"] and not launch["lr"]
            if has_lost and not (is_afresh or (is_new and not launch["found"])):
                self._fault("arguments were lost", output)
            self._launches.append(launch)

    def _judge_stranger(self, is_asked: bool, output: str) -> None:
        if self._stranger and not self._stranger.alive():
            self._stranger = None
            if not is_asked:
                self._fault("the stranger's job died", output)

    def _fault(self, what: str, output: str) -> None:
        self.counts[what] += 1
        typed = "\n".join(f"  {line}" for line in self._typed)
        print(f"Series {self._name}, a job that resumes {self._kind}: {what}\n{typed}\n{output}", flush=True)


def _work(names: list[str], moves: int) -> Counter[str]:
    counts: Counter[str] = Counter()
    with Lab([NODE], pct_delay=0) as lab:
        for name in names:
            series = Series(lab, name)
            series.play(moves)
            counts += series.counts
    return counts


def main() -> None:
    """Runs the soak, and exits with 1 if anything went wrong."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=300)
    parser.add_argument("--moves", type=int, default=3, help="in each series, after the first start")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--first", type=int, default=0, help="the number of the first series")
    parser.add_argument("--labs", type=int, default=2, help="how many run at once")
    args, began = parser.parse_args(), time.monotonic()
    names = [f"{args.seed}/{number}" for number in range(args.first, args.first + args.series)]
    with ThreadPoolExecutor(args.labs) as pool:
        shares = pool.map(lambda at: _work(names[at :: args.labs], args.moves), range(args.labs))
        counts = sum(shares, Counter[str]())
    print(f"{args.series} series, simulated GPUs, seed {args.seed}; {time.monotonic() - began:.0f} s")
    for name in (*sorted(counts.keys() - set(FAULTS)), *FAULTS):
        print(f"  {name:<40}{counts[name]}")
    sys.exit(any(counts[name] for name in FAULTS))


if __name__ == "__main__":
    main()
