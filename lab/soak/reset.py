"""`make soak`: seeded resets of random situations through reset.yml, judged from outside the module."""

from __future__ import annotations

import argparse
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .. import playbook
from ..cluster import Lab
from ..machines.specs import ContainerSpec, NodeSpec
from .case import NEIGHBOUR, RESTART_SECONDS, TARGET, Case, set_up

NODES = 10
LIMITS: dict[str, Any] = {"gpu_probe_timeout": 5, "gpu_reset_grace": 1, "gpu_reset_timeout": 4}
# Ansible packs the module and reaches ten busy nodes inside the task that is timed.
DEADLINE_SECONDS = sum(LIMITS.values()) + 10
WORST = ("false greens", "wrong kills", "overruns")


def _reset(lab: Lab, names: list[str]) -> tuple[dict[str, float], set[str]]:
    """How long each node's reset task took, by Ansible's output, and the nodes that its recap shows as passed."""
    process = playbook.start(
        lab, "reset.yml", "-l", ",".join(names), gpu_containers=TARGET, gpu_reset_protect="keep-me", **LIMITS
    )
    assert process.stdout
    seconds, green, task, began = {}, set(), "", time.monotonic()
    for line in process.stdout:
        task = line if line.startswith("TASK") else task
        if "Look at the other nodes" in line:
            began = time.monotonic()
        if "Stop the jobs" in task and (done := re.match(r"\w+: \[(\w+)\]", line)):
            seconds[done[1]] = time.monotonic() - began
        if recap := re.match(r"(\w+) +: ok=.* unreachable=0 +failed=0 ", line):
            green.add(recap[1])
    process.wait()
    return seconds, green


def _findings(case: Case, green: bool, seconds: float) -> Iterator[str]:
    yield "passed" if green else "failed"
    if green and (not case.may_pass or case.job_remains()):
        yield "false greens"
    if not all(process.alive() for process in case.spared):
        yield "wrong kills"
    if seconds > DEADLINE_SECONDS:
        yield "overruns"
    if not green and case.may_pass:
        yield "needless failures"


def _round(lab: Lab, seeds: Mapping[str, str], counts: Counter[str]) -> float:
    with ThreadPoolExecutor(4) as pool:
        cases = dict(zip(seeds, pool.map(set_up, [lab[name] for name in seeds], seeds.values())))
    seconds, green = _reset(lab, list(seeds))
    for case in cases.values():
        case.node[TARGET].thaw()
        case.node.release_stuck()
    time.sleep(3 * RESTART_SECONDS)  # for a restart, or a queued kill, to show itself
    for name, case in cases.items():
        findings = list(_findings(case, name in green, seconds.get(name, float("inf"))))
        counts.update(findings)
        if findings[1:]:
            print(f"case {seeds[name]}: {', '.join(findings)}", *case.story, sep="\n  ", flush=True)
    return max(seconds.values(), default=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resets", type=int, default=500)
    parser.add_argument("--seed", default="1")
    parser.add_argument("--first", type=int, default=0, help="the number of the first case, to repeat one")
    args = parser.parse_args()
    specs = [
        NodeSpec(
            f"pve{at}",
            gpus=2,
            containers=[ContainerSpec(TARGET, unprivileged=bool(at % 2)), ContainerSpec(NEIGHBOUR, gpus=[1])],
        )
        for at in range(NODES)
    ]
    counts: Counter[str] = Counter()
    numbers, slowest = range(args.first, args.first + args.resets), 0.0
    with Lab(specs, pct_delay=0) as lab:
        for at in range(0, len(numbers), NODES):
            seeds = {f"pve{number % NODES}": f"{args.seed}.{number}" for number in numbers[at : at + NODES]}
            slowest = max(slowest, _round(lab, seeds, counts))
            print(f"{at + len(seeds)} of {args.resets}", file=sys.stderr, flush=True)
    print(f"{args.resets} resets, simulated GPUs, seed {args.seed}; slowest {slowest:.1f} s of {DEADLINE_SECONDS} s")
    for name in ("passed", "failed", *WORST, "needless failures"):
        print(f"  {name:<18}{counts[name]}")
    sys.exit(any(counts[name] for name in (*WORST, "needless failures")))


if __name__ == "__main__":
    main()
