"""Seeded process trees under random names: each that saves under a plain stop must save under a reset.

Every tree runs three times side by side: for TERM to its top, for TERM to its workers, and for the reset.
LAB_TREE_SEEDS=20 draws more.
"""

import os
import random
import string
import time
from typing import NamedTuple

import pytest

from lab import wait_for
from tests.lab.harness import WORKLOADS, idle
from tests.lab.scenery import files_in_tmp, frozen_cgroups, notes_of, prompt

TREES = 10
GRACE = 8


class Tree(NamedTuple):
    name: str
    saver: str
    channel: str
    start: str
    parent_on_term: str
    worker_on_term: str
    rank: str
    loader: bool
    is_slow: bool  # its save outlasts the grace
    is_typed: bool  # at a prompt, in the run for the reset

    def command(self, way):
        options = f"--saver {self.saver} --channel {self.channel} --start {self.start} "
        options += f"--parent-on-term {self.parent_on_term} --worker-on-term {self.worker_on_term} "
        options += f"--rank {self.rank} " * bool(self.rank) + "--loader " * self.loader
        options += f"--write-seconds {GRACE + 2} " * self.is_slow
        options += f"--task-seconds {GRACE * 0.6} " * (self.worker_on_term == "quit")
        return f"python3 /root/{self.name} {options}/tmp/{self.name}.{way}"

    @property
    def signal_to(self):
        """What docs/resetting.md tells the user to name, where both have a handler and the wrong one is chosen."""
        if self.worker_on_term in ("nothing", "quit") and (self.start, self.channel) == ("exec", "tcp"):
            return f"^python3 /root/{self.name} "
        if (self.worker_on_term, self.start) == ("quit", "exec"):
            return f"^python3 /root/{self.name} "
        harms = self.parent_on_term == "kill" or (self.parent_on_term == "forward" and (self.loader or self.rank))
        return f"{self.name} .* fork$" if self.start == "fork" and harms else None

    @property
    def only_gets_a_note(self):
        """A parent without a handler that reads its worker's output looks like any driver with a next stage."""
        return (self.saver, self.channel, self.parent_on_term) == ("parent", "output", "die")


def draw(dice):
    saver = dice.choice(["worker", "parent", "parent", "sibling"])
    parent_on_term = dice.choice(["die", "forward", "ask", "kill"])
    return Tree(
        name="".join(dice.choices(string.ascii_lowercase, k=8)),
        saver=saver,
        channel=dice.choice(["pipe", "unix", "tcp", "none" if saver == "worker" else "output"]),
        start=dice.choice(["fork", "exec"]),
        parent_on_term=parent_on_term,
        worker_on_term=dice.choice(["finish", "nothing", "die", "quit"]) if parent_on_term == "ask" else "finish",
        rank=dice.choice(["", "", "die", "finish"]) if saver == "worker" else "",
        loader=dice.random() < 0.3,
        is_slow=dice.random() < 0.3,
        is_typed=dice.random() < 0.3,
    )


def start_all(container, trees, way):
    """Starts each tree under a script with a second line, and waits until all are ready."""
    scripts = []
    for tree in trees:
        line = f"{tree.command(way)} 2>/root/{tree.name}.{way}.log; touch /tmp/{tree.name}.{way}.ran-on"
        is_typed = tree.is_typed and way == "reset"
        scripts.append(prompt(container, line, tree.name) if is_typed else container.spawn(f"sh -c '{line}'"))
    for tree in trees:
        lines, log = 1 + bool(tree.rank) + (tree.saver == "sibling"), f"/root/{tree.name}.{way}.log"
        container.run(f'until [ "$(cat {log} | wc -l)" -ge {lines} ]; do sleep 0.1; done', timeout=120)
    return scripts


def stop_plainly(container, scripts, way):
    processes = container.processes()
    tops = [each.pid for each in processes if each.ppid in [script.pid for script in scripts]]
    holders = {int(file.name.split("_")[4]) for file in (container.shared / "ledger").glob("memory_*")}
    workers = [each.pid for each in processes if each.ppid in tops and each.pid in holders]
    container.run(f"kill {' '.join(map(str, tops if way == 'top' else workers))}")


@pytest.mark.parametrize("seed", range(int(os.environ.get("LAB_TREE_SEEDS", "1"))))
def test_what_saves_under_a_plain_stop_saves_under_a_reset(module, node, seed):
    dice = random.Random(seed)
    trees = [draw(dice) for _ in range(TREES)]
    controls, target = node[201], node[200]
    for container in (controls, target):
        container.run("; ".join(f"ln -s {WORKLOADS}/shapes.py /root/{tree.name}" for tree in trees))
    for way in ("top", "workers"):
        stop_plainly(controls, start_all(controls, trees, way), way)
    start_all(target, trees, "reset")
    bystander = idle(target)

    call = module.start("pct_gpu_reset", grace=GRACE, signal_to=[tree.signal_to for tree in trees if tree.signal_to])
    if dice.random() < 0.5:  # a backup
        wait_for(lambda: frozen_cgroups(target), 60)
        time.sleep(dice.uniform(0, 2))
        target.freeze()
        time.sleep(GRACE)
        target.thaw()
    done = call.passed()

    left, saved_plainly = files_in_tmp(target), files_in_tmp(controls)
    due = [tree for tree in trees if {f"{tree.name}.top", f"{tree.name}.workers"} & saved_plainly]
    lost = [tree for tree in due if f"{tree.name}.reset" not in left]
    assert len(due) >= TREES / 2
    assert [tree for tree in lost if not (tree.only_gets_a_note and tree.name in notes_of(done))] == []
    assert [name for name in left if name.endswith("ran-on")] == []
    assert bystander.alive()
