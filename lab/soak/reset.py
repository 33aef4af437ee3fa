"""`make soak`: seeded resets of random situations, judged from outside the module."""

from __future__ import annotations

import argparse
import re
import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import repeat
from typing import Any

from .. import playbook
from ..cluster import Lab
from ..machines.specs import ContainerSpec, NodeSpec
from .case import FREEZE_SECONDS, NEIGHBOUR, TARGET, Case, set_up
from .shapes import BYSTANDER_TAG, RESTART_SECONDS, WEB_UI_TAG

NODES = 10
PROBE_SECONDS, GRACE_SECONDS, TIMEOUT_SECONDS = 8, 3, 8
VARIABLES: dict[str, Any] = {
    "gpu_containers": [TARGET],
    "gpu_probe_timeout": PROBE_SECONDS,
    "gpu_reset_grace": GRACE_SECONDS,
    "gpu_reset_timeout": TIMEOUT_SECONDS,
    "gpu_reset_protect": [BYSTANDER_TAG],
    "gpu_reset_spare": [WEB_UI_TAG],
}
# A whole round is timed, with Ansible's own start and its way to ten busy nodes.
DEADLINE_SECONDS = PROBE_SECONDS + GRACE_SECONDS + TIMEOUT_SECONDS + FREEZE_SECONDS + 25
FAULTS = ("false greens", "wrong kills", "lost checkpoints", "lines that ran on", "overruns", "needless failures")


def _reset(lab: Lab, names: list[str]) -> dict[str, str | None]:
    """Resets these nodes with reset.yml. Returns None for each that the recap shows as passed, else why not."""
    folder, env = lab.folder / "reports", {"ANSIBLE_STDOUT_CALLBACK": "default"}
    play = playbook.start(lab, "reset.yml", "-l", ",".join(names), env=env, gpu_report_dir=str(folder), **VARIABLES)
    green = re.findall(r"(?m)^(\w+) +: ok=.* unreachable=0 +failed=0 ", play.communicate()[0])
    reported = {node["name"]: node["failures"] for node in playbook.read_report(folder, "reset")["nodes"]}
    return {name: None if name in green else str(reported.get(name)) for name in names}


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


def _round(lab: Lab, seeds: Mapping[str, str], without: Sequence[str], counts: Counter[str]) -> float:
    """Sets up one case on each node, resets them all at once, and adds to the counts. Returns the time it took."""
    with ThreadPoolExecutor(4) as pool:
        cases = dict(zip(seeds, pool.map(set_up, [lab[name] for name in seeds], seeds.values(), repeat(without))))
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


def _work(rounds: Sequence[range], seed: str, without: Sequence[str]) -> tuple[Counter[str], float]:
    """Plays these rounds of cases in a lab of their own. Returns the counts, and the time of the slowest round."""
    specs = [
        NodeSpec(
            f"pve{at}",
            gpus=2,
            containers=[
                ContainerSpec(TARGET, unprivileged=bool(at % 2)),
                ContainerSpec(NEIGHBOUR, gpus=[1], systemd=False),
            ],
        )
        for at in sorted({number % NODES for numbers in rounds for number in numbers})
    ]
    counts: Counter[str] = Counter()
    slowest = 0.0
    with Lab(specs, pct_delay=0) as lab:
        for numbers in rounds:
            seeds = {f"pve{number % NODES}": f"{seed}.{number}" for number in numbers}
            slowest = max(slowest, _round(lab, seeds, without, counts))
            faults = sum(counts[name] for name in FAULTS)
            print(f"cases {numbers[0]} to {numbers[-1]} done; {faults} faults in this lab", file=sys.stderr, flush=True)
    return counts, slowest


def main() -> None:
    """Runs the soak, and exits with 1 if anything went wrong."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resets", type=int, default=1000)
    parser.add_argument("--seed", default="1")
    parser.add_argument("--first", type=int, default=0, help="the number of the first case, to repeat one")
    parser.add_argument("--labs", type=int, default=1, help=f"how many run at once, each with {NODES} nodes")
    parser.add_argument("--no-docker", action="store_true", help="draw no job in Docker, which needs the lab's extras")
    args = parser.parse_args()
    numbers, began = range(args.first, args.first + args.resets), time.monotonic()
    rounds = [numbers[at : at + NODES] for at in range(0, len(numbers), NODES)]
    shares = [rounds[at :: args.labs] for at in range(min(args.labs, len(rounds)))]
    with ProcessPoolExecutor(args.labs) as pool:  # in threads, the labs would wait for each other's scans of /proc
        results = list(pool.map(_work, shares, repeat(args.seed), repeat(["docker"] if args.no_docker else [])))
    counts = sum((each for each, _slowest in results), Counter[str]())
    slowest = max((each for _counts, each in results), default=0)
    print(f"{args.resets} resets, simulated GPUs, seed {args.seed}; {time.monotonic() - began:.0f} s")
    print(f"  slowest round {slowest:.1f} s of {DEADLINE_SECONDS} s")
    for name in ("passed", "failed", "checkpoints due", *FAULTS):
        print(f"  {name:<18}{counts[name]}")
    sys.exit(any(counts[name] for name in FAULTS))


if __name__ == "__main__":
    main()
