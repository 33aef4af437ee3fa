"""Draws containers from all the ways to pass a GPU through, with defects and cuts. None may stay down or lose a card.

The suite runs the first few seeds. ATTACH_CASES=300 runs that many.
"""

import os
import random
import re
import time

import pytest

from lab import ContainerSpec, Lab, NodeSpec, wait_for
from lab.machines.driver import LIBRARIES

MINORS = [2, 0, 1]
CONTAINERS = [ContainerSpec(200, gpus=[], systemd=False), ContainerSpec(201, gpus=[], unprivileged=True, systemd=False)]
CAP = "dev/nvidia-caps/nvidia-cap1"
HOOK = "lxc.hook.mount: /usr/share/lxc/hooks/nvidia"
SCRIPT = "/var/lib/vz/snippets/hook"
STATE = """for card in /dev/nvidia[0-9]; do [ -c $card ] && (: <>$card) && echo $card; done
python3 -c 'import ctypes; print("cuda", ctypes.CDLL("libcuda.so.1").cuInit(0))'"""
# Each is added to the running container: a line of its config, and a command on the node.
FORESEEABLE = {
    "folder gone": ("mp0: /srv/gone,mp=/data", ""),
    "device gone": ("dev20: /dev/dri/card7", ""),
    "storage offline": ("mp0: nas:disk.raw,mp=/data", r"printf 'dir: nas\n\tpath /mnt/nas\n' >/etc/pve/storage.cfg"),
    "bridge gone": ("net1: name=eth1,bridge=vmbr9", ""),
    "hook not executable": ("hookscript: local:snippets/hook", f"chmod -x {SCRIPT}"),
    "template": ("template: 1", ""),
    "locked": ("lock: backup", ""),
    "HA": ("", r"mkdir /etc/pve/ha; printf 'ct: 200\n\nct: 201\n' >/etc/pve/ha/resources.cfg"),
    "no backup": ("", "rm -rf /var/backups/gpuops; touch /var/backups/gpuops"),
}
# These hooks let only the old config start.
UNFORESEEABLE = {
    "hookscript refuses": ("hookscript: local:snippets/hook", ""),
    "LXC's hook refuses": (f"lxc.hook.pre-start: {SCRIPT}", ""),
}


def bind(source, target, kind="file"):
    return f"lxc.mount.entry: {source} {target} none bind,optional,create={kind}"


def passthrough(form, draw, node, indexes):
    """Prepares the node, and returns the config's lines."""
    cards = [f"nvidia{MINORS[index]}" for index in indexes]
    names = [*cards, "nvidiactl", "nvidia-uvm", *draw.choice([[], ["nvidia-uvm-tools"]])]
    rules = [f"lxc.cgroup2.devices.allow: c {major}:* rwm" for major in (195, draw.choice([239, 239, 508]))]
    rules += draw.choice([[], ["lxc.cgroup.devices.allow: c 195:* rwm"]])
    raw = rules + [bind(f"/dev/{name}", f"dev/{name}") for name in names]
    options = draw.choice(["", ",gid=44", ",mode=0666"])
    keys = [f"dev{2 * at}: {draw.choice(['', 'path='])}/dev/{name}{options}" for at, name in enumerate(names)]
    hook = [HOOK, f"lxc.environment: NVIDIA_DRIVER_CAPABILITIES={draw.choice(['all', 'compute,utility', 'utility'])}"]
    visible = ",".join(draw.choice([str(index), node.uuids[index]]) for index in indexes)
    mknods = "".join(f'mknod -m 666 "$LXC_ROOTFS_MOUNT/dev/{name}" c 1 5\n' for name in names)
    node.write("/root/mknod", f"#!/bin/sh -e\n{mknods}", 0o755)
    node.write("/etc/gpu.conf", "".join(f"{line.replace(': ', ' = ', 1)}\n" for line in raw))
    node.run(
        "nvidia-modprobe -f /proc/driver/nvidia/capabilities/mig/config; mkdir /tmp/dev; cp -a /dev/nvidia* /tmp/dev"
    )
    library = f"usr/{LIBRARIES}/libcuda.so.580.178.04"
    return {
        "bare": [],
        "devN": keys,
        "attached": keys,
        "raw": raw,
        "mixed": [*keys[: len(cards)], *rules, *raw[len(rules) + len(cards) :]],
        "include": ["lxc.include: /etc/gpu.conf"],
        "copies": rules + [bind(f"/tmp/dev/{name}", f"dev/{name}") for name in names],
        "caps folder": [
            *raw,
            bind("/dev/nvidia-caps", "dev/nvidia-caps", "dir"),
            *draw.choice([[], [bind(f"/{CAP}", CAP)]]),
        ],
        "libraries": [*draw.choice([keys, raw]), bind(f"/{library}", library)],
        "autodev": [*rules, "lxc.hook.autodev: /root/mknod"],
        "hook": [*hook, f"lxc.environment: NVIDIA_VISIBLE_DEVICES={visible}"],
        "hook and devN": [*hook, "lxc.environment: NVIDIA_VISIBLE_DEVICES=none", *keys[: len(cards)]],
    }[form]


FORMS = ("bare", "devN", "attached", "raw", "mixed", "include", "copies", "caps folder", "libraries")
FORMS_OF = {200: (*FORMS, "autodev"), 201: (*FORMS, "hook", "hook and devN")}


@pytest.fixture(scope="module")
def drawn_lab():
    with Lab([NodeSpec("pve1", gpus=3, minors=MINORS, proxmox=9, containers=CONTAINERS)], pct_delay=0) as lab:
        yield lab


@pytest.fixture
def lab(drawn_lab):
    drawn_lab.restore()
    return drawn_lab


def cut_off(call, node, calls, seconds):
    """Kills the module some time after it has called pct that often, unless it has ended by then."""
    wait_for(lambda: len(node.pct_calls()) >= calls or not call.running(), 120)
    time.sleep(seconds)
    modules = [each for each in node.find("modules.pct_attach") if each.title == "python3"]
    for process in modules:
        node.run(f"kill -KILL {process.pid}", check=False)
    call.wait()
    wait_for(lambda: not node.find("/usr/sbin/pct"), 60)
    return bool(modules)


@pytest.mark.parametrize("seed", range(int(os.environ.get("ATTACH_CASES", "5"))))
def test_a_container_that_ran_still_runs_and_has_its_cards(module, node, seed):
    draw = random.Random(seed)
    vmid = draw.choice([200, 201])
    container, path, form = node[vmid], f"/etc/pve/lxc/{vmid}.conf", draw.choice(FORMS_OF[vmid])
    lines = passthrough(form, draw, node, draw.sample(range(3), draw.randint(1, 2)))
    node.write(path, "".join(f"{line}\n" for line in lines) + node.read(path))
    release = draw.choice([8, 9] if "dev" in {line[:3] for line in lines} else [7, 8, 8, 9, 9, 9])
    node.behave_as_proxmox(release)
    container.reboot()
    if form == "attached":
        module("pct_attach", containers=[vmid], attach_restart=True).passed()
    gpu_lines = f"grep -E 'nvidia|include' {path} | sed 's/^dev[0-9]*//' | sort"
    node.write(SCRIPT, f'#!/bin/sh\n[ "$({gpu_lines})" = "{node.run(gpu_lines).stdout.rstrip()}" ]\n', 0o755)
    if draw.random() < 0.3:
        node.write(path, node.read(path).replace("[before-upgrade]", "[pve:pending]\nswap: 7\n\n[before-upgrade]"))
    defect = draw.choice([None, None, draw.choice(list(FORESEEABLE)), draw.choice(list(UNFORESEEABLE))])
    line, command = {**FORESEEABLE, **UNFORESEEABLE}.get(defect, ("", ""))
    node.write(path, f"{line}\n{node.read(path)}")
    node.run(command or "true")
    cards = draw.choice([[], draw.sample(range(3), draw.randint(1, 3))])
    absent = form == "attached" and draw.random() < 0.3
    options = {"containers": [vmid], "attach_restart": draw.random() < 0.9, "attach_cards": cards or None}
    options["attach_state"] = "absent" if absent else "present"
    before, boot = container.run(STATE, check=False).stdout, container.cgroup.stat().st_ino

    planned = module("pct_attach", check_mode=True, **options)
    call = module.start("pct_attach", **options)
    was_cut = draw.random() < 0.4 and cut_off(call, node, len(node.pct_calls()) + draw.randint(1, 5), draw.random() / 4)
    call = module("pct_attach", **options) if was_cut else call.wait()

    print(f"\ndrawn: {form}; Proxmox {release}; {defect}; {'cut' if was_cut else 'whole'}; {sorted(call.codes(vmid))}")
    assert container.running(), call.output
    after = container.run(STATE, check=False).stdout
    had = set(re.findall("/dev/nvidia[0-9]", before))
    asked = {f"/dev/nvidia{MINORS[index]}" for index in cards}
    kept = had & asked if cards and not absent and not call.failures else had
    assert kept <= set(after.split()), call.output
    assert "cuda 0" in after or "cuda 0" not in before or (absent and not call.failures), call.output
    if planned.failures:
        assert call.codes(vmid) == planned.codes(vmid) and container.cgroup.stat().st_ino == boot, call.output
    else:
        assert call.codes(vmid) <= ({"start_failed"} if defect in UNFORESEEABLE else set()), call.output
    is_plain = not defect and release > 7 and options["attach_restart"] and form not in ("autodev", "hook")
    if is_plain and (cards or form != "bare"):
        call.passed()
        assert absent or (set(re.findall("/dev/nvidia[0-9]", after)) >= asked and "cuda 0" in after)
