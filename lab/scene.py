"""A node in the state that brings people to this collection: a stuck training run among bystanders."""

from __future__ import annotations

from dataclasses import dataclass

from .common import wait_for
from .machines.container import Container
from .machines.processes import Proc
from .machines.specs import ContainerSpec, NodeSpec

NODE = NodeSpec("pve1", gpus=8, containers=[ContainerSpec(200, name="trainer")])
WORKLOADS = "/lab/workloads"


@dataclass(frozen=True)
class Scene:
    """The processes that `stuck_run` started."""

    run: list[Proc]  # what a reset should stop
    bystanders: dict[str, Proc]  # what it should spare, by description


def stuck_run(container: Container) -> Scene:
    """Start a rank on each GPU, a worker left over from an earlier run, and bystanders. Returns once all are up."""
    python = container.python
    ranks = len(container.uuids)
    train = f"{WORKLOADS}/train.py"
    launcher = container.spawn(
        f"{python} {WORKLOADS}/launcher.py --nproc-per-node={ranks} --max-restarts=3 {train} --mib 61440 --workers 2",
        user="trainer",
    )
    earlier = container.spawn(f"{python} {train} --mib 9216 --orphan", user="trainer")
    bystanders = {
        "Jupyter server": container.spawn(f"{WORKLOADS}/jupyter-lab --kernels cpu", user="trainer"),
        "GPU monitor": container.spawn(f"{python} {WORKLOADS}/monitor.py"),
        "unrelated Python": container.spawn(f"{python} {WORKLOADS}/idle.py --name log-shipper"),
    }
    container.run("tmux new-session -d -s work", user="trainer")

    def ready() -> bool:
        others = all("ready" in proc.output() for proc in (earlier, *bystanders.values()))
        return others and not earlier.alive() and launcher.output().count("ready") >= ranks

    wait_for(ready, 120, "the training run to start")
    bystanders["tmux"] = container.find("tmux: server")[0]
    return Scene(container.find(train), bystanders)
