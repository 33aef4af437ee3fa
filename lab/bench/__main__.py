"""`make bench`: this collection against its rivals on one lab. docs/performance.md holds the figures."""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import playbook
from ..cluster import Lab
from ..common import REPOSITORY, wait_for
from ..machines.specs import ContainerSpec, NodeSpec
from . import inventory as inventory_bench
from . import tools
from .edits import every, first_step, idle, profile_redeploy, redeploy, sweep, watch
from .results import ended, fetch
from .tools import ONE_NODE, PeakMemory, Rival, fresh_jobs, race, target

SCAN = """
import statistics, sys, time
sys.path.insert(0, {plugins!r})
from module_utils._linux.procfs import ProcFs
from module_utils._target.cgroup import Cgroup
def once():
    began = time.perf_counter()
    ProcFs().scan(Cgroup(200).pids())
    return time.perf_counter() - began
print(statistics.median(once() for _ in range(5)))
"""


def reset(runs: int) -> None:
    """reset.yml, one node, eight GPUs"""
    with Lab([ONE_NODE]) as lab:
        container = lab["pve1"][200]
        ours = Rival(lambda: playbook.run(lab, "reset.yml"), lambda: fresh_jobs([container]))
        took = race(runs, {"floor": tools.floor(lab), "one-liner": tools.one_liner(container), "reset.yml": ours})
    target("reset.yml / floor", took["reset.yml"] / took["floor"], "x", at_most=1.25)
    target("one-liner / reset.yml", took["one-liner"] / took["reset.yml"], "x", at_least=2.5)


def containers(runs: int) -> None:
    """Eight containers on one node"""
    with Lab([NodeSpec("pve1", gpus=8, containers=[ContainerSpec(200 + at, gpus=[at]) for at in range(8)])]) as lab:
        node = lab["pve1"]
        tools.floor(lab)

        def rival(vmids: list[int]) -> Rival:
            return Rival(
                lambda: playbook.run(lab, "reset.yml", gpu_containers=vmids),
                lambda: fresh_jobs([node[vmid] for vmid in vmids]),
            )

        before = len(node.pct_calls())
        took = race(runs, {"one": rival([200]), "eight": rival(list(node.containers))})
        starts = (len(node.pct_calls()) - before) / runs / 9
    target("eight / one", took["eight"] / took["one"], "x", at_most=1.5)
    target("pct starts per container", starts, "", at_most=1)


def _fleet_of(count: int) -> list[NodeSpec]:
    return [NodeSpec(f"pve{at}", gpus=8, containers=[ContainerSpec(200)]) for at in range(count)]


def _reset_against_floor(count: int, runs: int) -> None:
    with Lab(_fleet_of(count)) as lab:
        jobs = [node[200] for node in lab.nodes.values()]
        ours = Rival(lambda: playbook.run(lab, "reset.yml"), lambda: fresh_jobs(jobs))
        took = race(runs, {"floor": tools.floor(lab), "reset.yml": ours})
    target(f"reset.yml / floor, {count} nodes", took["reset.yml"] / took["floor"], "x", at_most=1.5)


def nodes(runs: int) -> None:
    """reset.yml, 16 nodes"""
    _reset_against_floor(16, runs)


def fleet(runs: int) -> None:
    """reset.yml, 64 nodes"""
    _reset_against_floor(64, min(runs, 3))


def processes(_runs: int) -> None:
    """A container of 5,000 processes against one of 500"""
    plugins, scans = str(REPOSITORY / "plugins"), []
    with Lab([ONE_NODE], binds=[plugins]) as lab:
        container = lab["pve1"][200]
        for count in (500, 5000):
            fresh_jobs([container])
            crowd = container.spawn(f"sh -c 'for each in $(seq {count}); do sleep 9999 & done; echo ready; wait'")
            wait_for(lambda: "ready" in crowd.output(), 300, "the processes to start")  # noqa: B023
            scans.append(float(lab["pve1"].run("python3 -", input=SCAN.format(plugins=plugins)).stdout))
            print(f"  {f'one scan of {count}':<34}{scans[-1]:7.3f} s")
        with PeakMemory(lambda: tools.on_the_node(container)) as peak:
            playbook.run(lab, "reset.yml")
    target("scan, 5,000 / 500", scans[1] / scans[0], "x", at_most=12)
    target("module's peak memory", peak.megabytes, "MB", at_most=60)


def deploy(runs: int) -> None:
    """deploy.yml, 50 files"""
    with Lab([ONE_NODE]) as lab:
        node, source = lab["pve1"], lab.folder / "source"
        tools.write_files(source, 50)

        def run() -> None:
            playbook.run(lab, "deploy.yml", gpu_deploy_src=str(source), gpu_deploy_dest="/srv/train")

        changed = Rival(run, lambda: tools.write_files(source, 50))
        took = race(runs, {"floor": tools.floor(lab), "all changed": changed, "nothing changed": Rival(run)})
        pushes = sum(call[0] == "push" for call in node.pct_calls()) - runs
        took |= race(1, {"stock deploy": tools.stock_deploy(lab, source)})
    target("stock deploy / all changed", took["stock deploy"] / took["all changed"], "x", at_least=10)
    target("nothing changed / floor", took["nothing changed"] / took["floor"], "x", at_most=2)
    target("pct push for nothing changed", pushes, "", at_most=0)


def size(runs: int) -> None:
    """Deploying 1 GB against 100 MB"""
    with Lab([ONE_NODE]) as lab:
        container, peaks = lab["pve1"][200], {}
        tools.floor(lab)

        def rival(count: int) -> Rival:
            source = lab.folder / f"source{count}"
            tools.write_files(source, count, 10_000_000)

            def run() -> None:
                with (
                    PeakMemory(tools.on_the_controller) as here,
                    PeakMemory(lambda: tools.on_the_node(container)) as there,
                ):
                    playbook.run(
                        lab,
                        "deploy.yml",
                        gpu_deploy_src=str(source),
                        gpu_deploy_dest="/srv/train",
                        gpu_deploy_max_mib=2000,
                    )
                peaks[count] = here.megabytes, there.megabytes

            return Rival(run, lambda: container.run("rm -rf /srv/train /var/lib/gpuops; sync"))

        took = race(min(runs, 3), {"100 MB": rival(10), "1 GB": rival(100)})
    target("1 GB / 100 MB", took["1 GB"] / took["100 MB"], "x", at_most=11)
    for side, small, large in zip(("controller", "node"), peaks[10], peaks[100]):
        target(f"{side}'s peak, {large:.0f} / {small:.0f} MB", large / small, "x", at_most=1.1)


def attach(runs: int) -> None:
    """attach.yml and its role: eight cards for a bare container, with its restart, and then with nothing to change"""
    bare = ContainerSpec(201, gpus=[], driver=False)
    with Lab([NodeSpec("pve1", gpus=8, containers=[ContainerSpec(200), bare])]) as lab:
        given: dict[str, Any] = {
            "gpu_containers": [201],
            "gpu_attach_cards": list(range(8)),
            "gpu_attach_restart": True,
        }

        def run(name: str | Path, **more: Any) -> Callable[[], None]:
            return lambda: playbook.run(lab, name, **given, **more)

        rivals = {"floor": tools.floor(lab)}
        for name, path in (("attach.yml", "attach.yml"), ("gpu_attach", tools.role_playbook(lab, "gpu_attach"))):
            rivals[name] = Rival(run(path))
            rivals[f"{name}, nothing to change"] = Rival(run(path), finish=run(path, gpu_attach_state="absent"))
        race(runs, rivals)


def inventory(runs: int) -> None:
    """Inventory of 50 nodes and 500 containers, 20 ms per API call"""
    static, dynamic = inventory_bench.measure(runs)
    target(f"{dynamic:.2f} s against {static:.2f} s static", dynamic - static, "s", at_most=2)


def profile(runs: int) -> None:
    """Seconds per task of reset.yml, on one node and on sixteen"""
    with Lab(_fleet_of(16)) as lab:
        tools.floor(lab)
        for count in (1, 16):
            names = list(lab.nodes)[:count]
            samples = []
            for _run in range(runs):
                fresh_jobs([lab[name][200] for name in names])
                samples.append(tools.task_seconds(lab, "reset.yml", "-l", ",".join(names)))
            tools.show_profile(f"{count} of 16 nodes", samples)


def gpu(runs: int) -> None:
    """From the last victim's exit to the verdict, on this machine's real GPU"""
    with Lab([NodeSpec("pve1", gpus=1, containers=[ContainerSpec(200)])], real_gpu=True) as lab:
        container, milliseconds = lab["pve1"][200], []

        def run() -> None:
            playbook.run(lab, "reset.yml", gpu_report_dir=str(lab.folder))
            [result] = playbook.read_report(lab.folder, "reset")["nodes"][0]["containers"]
            milliseconds.append(1000 * result["verdict_seconds"])

        ours = Rival(run, lambda: fresh_jobs([container], "--mib 20000 --workers 2"))
        race(runs, {"floor": tools.floor(lab), "one-liner": tools.one_liner(container), "reset.yml": ours})
    target(f"exit to verdict (worst {max(milliseconds):.0f})", statistics.median(milliseconds), "ms", at_most=100)


SIMULATED: list[Callable[[int], None]] = [
    reset,
    containers,
    nodes,
    fleet,
    processes,
    redeploy,
    idle,
    first_step,
    watch,
    sweep,
    every,
    deploy,
    size,
    ended,
    fetch,
    attach,
    inventory,
]


def main() -> None:
    known = {part.__name__: part for part in (*SIMULATED, profile, profile_redeploy, gpu)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(known)} (default: all but the last three)")
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    if not set(args.parts) <= set(known):
        parser.error(f"the parts are {', '.join(known)}")
    for part in [known[name] for name in args.parts] or SIMULATED:
        print(f"\n{part.__doc__}{'' if part is gpu else ' (simulated)'}", flush=True)
        part(args.runs)


if __name__ == "__main__":
    main()
