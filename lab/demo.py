"""`make demo`: a stuck run is reset, an edit is taken to a running job, and a bad one is rolled back."""

from __future__ import annotations

import json
import shutil
import sys

from . import playbook, scene
from .cluster import Lab
from .common import REPOSITORY, LabError

INTRODUCTION = """\
Starting a node with one container, a stuck run on eight GPUs, and some bystanders.
  Real:      Ansible, SSH, LXC, systemd, and every process and signal.
  Simulated: the GPUs with their nvidia-smi, torchrun, Jupyter, and Proxmox's pct."""


def say(text: str) -> None:
    print(f"\n==> {text}", flush=True)


def require(condition: bool, claim: str) -> None:
    if not condition:
        raise LabError(f"this should be so, and is not: {claim}")
    say(f"Checked from outside: {claim}.")


def show_reset(lab: Lab) -> None:
    node = lab["pve1"]
    stuck = scene.stuck_run(node[200])
    say("ansible-playbook reset.yml -l gpu-nodes")
    playbook.run(lab, "reset.yml", "-l", "gpu-nodes", show=True)
    require(
        not any(each.alive() for each in stuck.run) and not any(node.used_mib()), "the run is gone, the GPUs are free"
    )
    require(all(each.alive() for each in stuck.bystanders.values()), f"still alive are {', '.join(stuck.bystanders)}")


def show_loop(lab: Lab) -> None:
    project = lab.folder / "project"
    project.mkdir()
    for name in ("train.py", "gpu.py", "title.py"):
        shutil.copy(REPOSITORY / "lab/workloads" / name, project)
    variables = {
        "gpu_containers": [200],
        "gpu_deploy_src": str(project),
        "gpu_deploy_dest": "/srv/train",
        "gpu_deploy_shared": ["checkpoints"],
        "gpu_deploy_check": "python3 -m py_compile train.py",
        "gpu_job_command": ["python3", "train.py", "--gpus", "all"],
        "gpu_job_user": "trainer",
        "gpu_job_gpus": 8,
        "gpu_job_settle": 1,
    }
    lab.write_inventory(lab.folder / "inventory.yml", {"pve1": variables})
    say(
        "The inventory now says:\n" + "\n".join(f"    {name}: {json.dumps(value)}" for name, value in variables.items())
    )
    say("ansible-playbook redeploy.yml -l gpu-nodes")
    playbook.run(lab, "redeploy.yml", "-l", "gpu-nodes", show=True)

    (project / "train.py").write_text("import a_module_that_is_not_there\n")
    say("An edit that compiles but cannot run. This is meant to fail: ansible-playbook redeploy.yml -l gpu-nodes")
    failed = playbook.start(lab, "redeploy.yml", "-l", "gpu-nodes", show=True).wait()
    require(failed != 0, "the play failed")

    for name in ("rollback.yml", "status.yml"):
        say(f"ansible-playbook {name} -l gpu-nodes")
        playbook.run(lab, name, "-l", "gpu-nodes", show=True)
    require(all(lab["pve1"].used_mib()), "the first release runs again, on all eight GPUs")


def main() -> None:
    print(INTRODUCTION, flush=True)
    with Lab([scene.NODE]) as lab:
        show_reset(lab)
        show_loop(lab)
    say("The lab is gone. `make lab-up` starts one to play with.")


if __name__ == "__main__":
    try:
        main()
    except LabError as error:
        sys.exit(f"demo: {error}")
