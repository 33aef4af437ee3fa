"""A third site, for the releases that have gpu_jobs, attach.yml and fetch.yml. Its settings cannot change either.

200  attached by attach.yml. It runs the declared jobs train and serve, and the results of train have been fetched
201  its job train is down: a redeploy stopped it, and then the smoke test failed
"""

import os
from pathlib import Path

from lab import ContainerSpec, NodeSpec
from tests.released import site

NODE = NodeSpec(
    "pve1",
    gpus=3,
    proxmox=9,
    containers=[ContainerSpec(200, gpus=[], driver=False, unprivileged=True), ContainerSpec(201, gpus=[2])],
)
ATTACHED = (
    "etc/ld.so.conf.d/*gpuops*",
    "etc/systemd/system/gpuops-ldconfig.service",
    "usr/local/bin/nvidia-smi",
)
# The folder of the driver is left out. The stored program makes it again at each boot.
ON_THE_NODE = (
    "var/lib/gpuops-nvidia/*.*",
    "etc/systemd/system/gpuops-nvidia.service",
    "etc/systemd/system/*.wants/gpuops-nvidia.service",
)
CONFIG = "/etc/pve/lxc/200.conf"
COMMON = {
    "gpu_operator": "earlier@site",
    "gpu_job_settle": 0,
    "gpu_job_ready": "^version",
    "gpu_deploy_src": "folder",
    "gpu_job_command": ["python3", "job.py"],
}
DECLARED = {
    **COMMON,
    "gpu_containers": [200],
    "gpu_attach_cards": [0, 1],
    "gpu_jobs": {
        "train": {
            "gpu_deploy_dest": "/opt/train",
            "gpu_deploy_shared": ["out"],
            "gpu_devices": [0],
            "gpu_job_env": {"HUB": site.SECRET},
            "gpu_job_public_env": {"RUN": "first-experiment"},
            "gpu_job_resume_args": "--resume",
        },
        "serve": {"gpu_deploy_dest": "/opt/train-serve", "gpu_devices": [1], "gpu_job_service": True},
    },
}
DOWN = {**COMMON, "gpu_containers": [201], "gpu_deploy_dest": "/opt/train", "gpu_job_extra_args": "--fast"}
RESULTS = "cd /opt/train/shared/out && mkdir 7 && echo seven >7/model && ln -s 7 last && touch -d 2026-01-01 7/model"


def build(ansible, node, folder):
    """Brings the site about, with playbooks alone, and returns all that it consists of."""
    before = node.read(CONFIG)
    site.write_sources(folder, 1)
    ansible("attach.yml", gpu_attach_restart=True, **DECLARED).passed()
    for name in DECLARED["gpu_jobs"]:
        ansible("redeploy.yml", cwd=folder, gpu_job_name=name, **DECLARED).passed()
    node[200].run(RESULTS)
    ansible("fetch.yml", cwd=folder, gpu_job_name="train", **DECLARED).passed()
    ansible("redeploy.yml", cwd=folder, **DOWN).passed()
    ansible("redeploy.yml", cwd=folder, gpu_job_smoke="false", gpu_job_user="trainer", **DOWN).failed("smoke_failed")
    return {
        "config_lines": [line for line in node.read(CONFIG).splitlines() if line not in before.splitlines()],
        "node": site.read_files(node, ON_THE_NODE),
        "attached": site.read_files(node[200], ATTACHED),
        "containers": {vmid: site.read_files(container) for vmid, container in node.containers.items()},
        "fetched": read_folder(folder / "results"),
    }


def read_folder(top):
    """The files and links below a folder of the controller."""
    paths = sorted(Path(parent, name) for parent, folders, files in os.walk(top) for name in (*folders, *files))
    return {
        str(path.relative_to(top)): {"link": os.readlink(path)}
        if path.is_symlink()
        else {"text": path.read_text(), "modified": path.stat().st_mtime}
        for path in paths
        if path.is_symlink() or path.is_file()
    }


def write_folder(top, files):
    for name, entry in files.items():
        path = top / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if "link" in entry:
            path.symlink_to(entry["link"])
        else:
            path.write_text(entry["text"])
            os.utime(path, (entry["modified"], entry["modified"]))


def put_back(node, folder, stored):
    """Writes the attachment, boots the node with it, and then writes the jobs and the fetched results."""
    site.write_sources(folder, 1)
    site.write_files(node, stored["node"])
    at_boot = {name: entry for name, entry in stored["containers"]["200"].items() if "sysinit" in name}
    site.write_files(node[200], {**stored["attached"], **at_boot})
    node.write(CONFIG, "".join(f"{line}\n" for line in stored["config_lines"]) + node.read(CONFIG))
    node.reboot()
    site.put_back(node[200], stored["containers"]["200"], "train", "serve")
    site.put_back(node[201], stored["containers"]["201"])
    write_folder(folder / "results", stored["fetched"])
