"""`make soak`: seeded resets of random situations, judged from outside the module."""

from __future__ import annotations

import argparse
import re
import sys
import time
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .. import playbook
from ..cluster import Lab
from ..machines.specs import ContainerSpec, NodeSpec
from .case import NEIGHBOUR, TARGET, Case, set_up
from .shapes import BYSTANDER_TAG, RESTART_SECONDS, WEB_UI_TAG

NODES = 10
PROBE_SECONDS, GRACE_SECONDS, TIMEOUT_SECONDS = 5, 3, 4
VARIABLES: dict[str, Any] = {
    "gpu_containers": [TARGET],
    "gpu_probe_timeout": PROBE_SECONDS,
    "gpu_reset_grace": GRACE_SECONDS,
    "gpu_reset_timeout": TIMEOUT_SECONDS,
    "gpu_reset_protect": [BYSTANDER_TAG],
    "gpu_reset_spare": [WEB_UI_TAG],
}
# A whole round is timed, with Ansible's own start and its way to ten busy nodes.
DEADLINE_SECONDS = PROBE_SECONDS + GRACE_SECONDS + TIMEOUT_SECONDS + 25
FAULTS = ("false greens", "wrong kills", "lost checkpoints", "lines that ran on", "overruns", "needless failures")


def _reset(lab: Lab, names: list[str]) -> dict[str, str | None]:
    """Resets these nodes with reset.yml. Returns None for each that the recap shows as passed, else its report."""
    output = playbook.start(lab, "reset.yml", "-l", ",".join(names), **VARIABLES).communicate()[0]
    green = re.findall(r"(?m)^(\w+) +: ok=.* unreachable=0 +failed=0 ", output)
    return {
        name: None if name in green else "".join(re.findall(rf"(?m)^{name}: .*\n(?:  .*\n)*", output)) for name in names
    }


def _judge(case: Case, green: bool) -> Counter[str]:
    """Counts what went wrong in a case."""
    found = {
        "false greens": green and (not case.may_pass or case.job_remains()),
        "wrong kills": not all(process.alive() for process in case.spared),
        "lost checkpoints": case.lost_checkpoints(),
        "lines that ran on": case.lines_that_ran_on(),
        "needless failures": not green and case.may_pass,
    }
    return Counter({name: int(count) for name, count in found.items() if count})


def _round(lab: Lab, seeds: Mapping[str, str], counts: Counter[str]) -> float:
    """Sets up one case on each node, resets them all at once, and adds to the counts. Returns the time it took."""
    with ThreadPoolExecutor(4) as pool:
        cases = dict(zip(seeds, pool.map(set_up, [lab[name] for name in seeds], seeds.values())))
    began = time.monotonic()
    failures = _reset(lab, list(seeds))
    seconds = time.monotonic() - began
    counts["overruns"] += seconds > DEADLINE_SECONDS
    green = {name for name, failure in failures.items() if failure is None}
    for case in cases.values():
        case.node[TARGET].thaw()
        case.node.release_stuck()
    time.sleep(3 * RESTART_SECONDS)  # for a restart, or a queued kill, to show itself
    faults = {name: _judge(case, name in green) for name, case in cases.items()}
    for name, case in cases.items():
        counts.update(faults[name])
        counts["passed" if name in green else "failed"] += 1
        counts["checkpoints due"] += 0 if case.must_be_refused else sum(job.saves for job in case.jobs)
        if faults[name]:
            print(
                f"case {seeds[name]}: {', '.join(faults[name])}",
                *case.story,
                failures[name] or "",
                sep="\n  ",
                flush=True,
            )
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(Case.clear_away, cases.values(), [not faults[name] for name in cases]))
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resets", type=int, default=1000)
    parser.add_argument("--seed", default="1")
    parser.add_argument("--first", type=int, default=0, help="the number of the first case, to repeat one")
    args = parser.parse_args()
    numbers, slowest = range(args.first, args.first + args.resets), 0.0
    specs = [
        NodeSpec(
            f"pve{at}",
            gpus=2,
            containers=[
                ContainerSpec(TARGET, unprivileged=bool(at % 2)),
                ContainerSpec(NEIGHBOUR, gpus=[1], systemd=False),
            ],
        )
        for at in sorted({number % NODES for number in numbers})
    ]
    counts: Counter[str] = Counter()
    with Lab(specs, pct_delay=0) as lab:
        for at in range(0, len(numbers), NODES):
            seeds = {f"pve{number % NODES}": f"{args.seed}.{number}" for number in numbers[at : at + NODES]}
            slowest = max(slowest, _round(lab, seeds, counts))
            print(f"{at + len(seeds)} of {args.resets}", file=sys.stderr, flush=True)
    print(f"{args.resets} resets, simulated GPUs, seed {args.seed}; slowest {slowest:.1f} s of {DEADLINE_SECONDS} s")
    for name in ("passed", "failed", "checkpoints due", *FAULTS):
        print(f"  {name:<18}{counts[name]}")
    sys.exit(any(counts[name] for name in FAULTS))


if __name__ == "__main__":
    main()
