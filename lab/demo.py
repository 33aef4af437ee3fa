"""`make demo`: a stuck run is reset, a bad edit is rolled back, and a hang is caught and resumed."""

from __future__ import annotations

import json
import re
import shutil
import sys
import time
from pathlib import Path
from typing import Any

from . import playbook, scene
from .cluster import Lab
from .common import REPOSITORY, LabError, wait_for

INTRODUCTION = """\
Starting a node with one container, a stuck run on eight GPUs, and some bystanders.
  Real:      Ansible, SSH, LXC, systemd, and every process and signal.
  Simulated: the GPUs with their nvidia-smi, torchrun, Jupyter, and Proxmox's pct."""

STALL_SECONDS = 3


def say(text: str) -> None:
    """Prints the demo's own words, apart from Ansible's."""
    print(f"\n==> {text}", flush=True)


def require(condition: bool, claim: str) -> None:
    """Says what was checked, or ends the demo if it is not so."""
    if not condition:
        raise LabError(f"this should be so, and is not: {claim}")
    say(f"Checked from outside: {claim}.")


def make_project(lab: Lab, script: str) -> Path:
    """Makes a source folder whose train.py is that workload."""
    project = lab.folder / Path(script).stem
    project.mkdir()
    for source, name in ((script, "train.py"), ("gpu.py", "gpu.py"), ("title.py", "title.py")):
        shutil.copy(REPOSITORY / "lab/workloads" / source, project / name)
    return project


def redeploy(lab: Lab, variables: dict[str, Any]) -> None:
    """Writes these variables into the inventory, shows them, and runs redeploy.yml."""
    lab.write_inventory(lab.folder / "inventory.yml", {"pve1": variables})
    lines = (f"    {name}: {json.dumps(value)}" for name, value in variables.items())
    say("The inventory now says:\n" + "\n".join(lines))
    say("ansible-playbook redeploy.yml -l gpu-nodes")
    playbook.run(lab, "redeploy.yml", "-l", "gpu-nodes", show=True)


def show_reset(lab: Lab) -> None:
    """Frees the GPUs of a stuck run, and spares the bystanders."""
    node = lab["pve1"]
    stuck = scene.stuck_run(node[200])
    say("ansible-playbook reset.yml -l gpu-nodes")
    playbook.run(lab, "reset.yml", "-l", "gpu-nodes", show=True)
    require(
        not any(each.alive() for each in stuck.run) and not any(node.used_mib()), "the run is gone, the GPUs are free"
    )
    require(all(each.alive() for each in stuck.bystanders.values()), f"still alive are {', '.join(stuck.bystanders)}")


def show_loop(lab: Lab) -> None:
    """Deploys a job, then an edit that fails, and goes back."""
    project = make_project(lab, "train.py")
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
    redeploy(lab, variables)

    (project / "train.py").write_text("import a_module_that_is_not_there\n")
    say("An edit that compiles but cannot run. This is meant to fail: ansible-playbook redeploy.yml -l gpu-nodes")
    failed = playbook.start(lab, "redeploy.yml", "-l", "gpu-nodes", show=True).wait()
    require(failed != 0, "the play failed")

    for name in ("rollback.yml", "status.yml"):
        say(f"ansible-playbook {name} -l gpu-nodes")
        playbook.run(lab, name, "-l", "gpu-nodes", show=True)
    require(all(lab["pve1"].used_mib()), "the first release runs again, on all eight GPUs")


def show_watch(lab: Lab) -> None:
    """Deploys a job that deadlocks, and lets watch.yml find and resume it."""
    container = lab["pve1"][200]
    py_spy = shutil.which("py-spy", path=str(Path(sys.executable).parent))
    if py_spy:
        shutil.copy(py_spy, f"/proc/{container.processes()[0].host_pid}/root/usr/local/bin")
    playbook.run(lab, "reset.yml", "-l", "gpu-nodes")
    say("Next, on free GPUs, a job that deadlocks after step 5 without a word.")
    variables = {
        "gpu_containers": [200],
        "gpu_deploy_src": str(make_project(lab, "resumable.py")),
        "gpu_job_name": "tune",
        "gpu_deploy_shared": ["checkpoints"],
        "gpu_job_command": "python3 train.py --checkpoint checkpoints/last.json --step-seconds 0.5 --at 5",
        "gpu_devices": [0],
        "gpu_job_resume_args": "--resume",
        "gpu_job_user": "trainer",
        "gpu_job_settle": 1,
        "gpu_watch_progress": "step [0-9]+",
        "gpu_watch_stall": f"{STALL_SECONDS}s",
        "gpu_watch_restarts": 3,
    }
    redeploy(lab, variables)
    log = "/var/log/gpuops/tune/latest.log"
    wait_for(lambda: "step 5\n" in container.read(log), what="the deadlock")
    time.sleep(STALL_SECONDS + 1)
    say("What a timer would run every few minutes: ansible-playbook watch.yml -l gpu-nodes")
    playbook.run(lab, "watch.yml", "-l", "gpu-nodes", show=True)
    steps = re.findall(r"^step ([0-9]+)", container.read(log), re.MULTILINE)
    require(steps[:1] == ["6"], "the job has gone on from its checkpoint, with step 6")


def main() -> None:
    """Runs the demo in a lab of its own."""
    print(INTRODUCTION, flush=True)
    with Lab([scene.NODE]) as lab:
        show_reset(lab)
        show_loop(lab)
        show_watch(lab)
    say("The lab is gone. `make lab-up` starts one to play with.")


if __name__ == "__main__":
    try:
        main()
    except LabError as error:
        sys.exit(f"demo: {error}")
